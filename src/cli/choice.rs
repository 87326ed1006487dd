//! Which of several funnels a command is about.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::model::{DEFAULT_TENANT, Funnel};

/// The one funnel that the ids leave. `source` names where `all` are defined.
pub fn choose(all: &[Arc<Funnel>], source: &str, tenant: Option<&str>, id: Option<&str>) -> Result<Funnel> {
    let fits = |wanted: Option<&str>, id: &str| wanted.is_none_or(|wanted| wanted == id);
    let mut left: Vec<_> = all.iter().filter(|it| fits(tenant, &it.key.tenant) && fits(id, &it.key.funnel)).collect();
    if id.is_some() && left.iter().any(|funnel| funnel.key.tenant == DEFAULT_TENANT) {
        left.retain(|funnel| funnel.key.tenant == DEFAULT_TENANT);
    }
    let names = Vec::from_iter(all.iter().take(20).map(|funnel| funnel.key.to_string())).join(", ");
    match left[..] {
        [only] => Ok(Funnel::clone(only)),
        [] if all.is_empty() => bail!("{source} defines no funnel"),
        [] => bail!("{source} defines no such funnel. As tenant/funnel, it has {names}"),
        _ => bail!(
            "{source} defines several funnels: choose with --funnel and --tenant. As tenant/funnel, it has {names}"
        ),
    }
}
