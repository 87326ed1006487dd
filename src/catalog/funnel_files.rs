//! The files given with `--funnels`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};

use super::quota::Quota;
use super::saved::{Origin, Saved};
use crate::{files::read_text, model::Funnel};

/// Reads the funnels of one file, or of every `*.json` in a folder, in the order written.
pub fn read_funnels(path: &Path) -> anyhow::Result<Vec<Arc<Funnel>>> {
    Ok(FunnelFiles::read(path)?.funnels()?.into_iter().map(|saved| saved.funnel).collect())
}

/// The files' texts, which tell cheaply whether anything changed.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct FunnelFiles(BTreeMap<PathBuf, String>);

impl FunnelFiles {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let paths = if path.is_dir() { json_files(path)? } else { vec![path.to_owned()] };
        ensure!(!paths.is_empty(), "{} holds no *.json file; for no funnels, add one that holds []", path.display());
        paths.into_iter().map(|path| read_text(&path).map(|text| (path, text))).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn funnels(&self) -> anyhow::Result<Vec<Saved>> {
        let mut funnels = Vec::new();
        let mut keys = BTreeSet::new();
        let mut quota = Quota::default();
        for (path, text) in &self.0 {
            let file = path.display();
            ensure!(!text.trim().is_empty(), "{file} is empty; for no funnels, write []");
            let document = serde_json::from_str(text).with_context(|| format!("{file} is not JSON"))?;
            for funnel in Funnel::each_in(&document) {
                let saved = Saved::new(funnel.with_context(|| file.to_string())?, Origin::File);
                let key = &saved.funnel.key;
                if !keys.insert(key.clone()) {
                    bail!("{file}: funnel {:?} is defined twice; give each its own funnel_id", key.to_string());
                }
                quota.admit(&saved).with_context(|| format!("{file}: funnel {:?}", key.funnel))?;
                funnels.push(saved);
            }
        }
        Ok(funnels)
    }
}

/// Leaves out hidden names: editors' lock files, and the inner links of a Kubernetes ConfigMap.
fn json_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".json") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}
