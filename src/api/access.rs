//! Who is calling, and what they may do.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderName, header, uri::Authority};
use subtle::ConstantTimeEq;

use super::error::{ApiError, Code};
use super::settings::{Token, TokenRole};
use crate::{files::read_text, model::check_id};

const MIN_TOKEN_CHARS: usize = 16;

/// What the bearer of a request may do.
#[derive(Debug, Clone)]
pub struct Caller {
    pub role: TokenRole,
    /// `None` is every tenant.
    pub tenant: Option<String>,
    /// The token's position in `api.tokens`, if any are configured.
    pub token: Option<usize>,
}

impl Caller {
    /// Decides by the names alone, so a refusal says nothing of what the other tenant has.
    pub fn may(&self, role: TokenRole, tenant: &str) -> Result<(), ApiError> {
        match &self.tenant {
            Some(own) if own != tenant => {
                Err(Code::Forbidden.with(format!("This token is for the tenant {own:?} only.")))
            }
            _ if self.role < role => Err(Code::Forbidden.with("This token may only read. Use a write token.")),
            _ => Ok(check_id("tenant_id", tenant)?),
        }
    }

    pub fn must_be_admin(&self) -> Result<(), ApiError> {
        if self.role == TokenRole::Admin { Ok(()) } else { Err(Code::Forbidden.with("This needs an admin token.")) }
    }
}

/// For the log. The position tells tokens of one role apart.
impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let role = format!("{:?}", self.role).to_lowercase();
        match self.token {
            Some(at) => write!(f, "{role}, api.tokens[{at}]"),
            None => write!(f, "{role}, no token"),
        }
    }
}

/// The secrets in force. It has no `Debug`, so that it cannot reach a log.
pub struct Access(Vec<(String, Caller)>);

impl Access {
    pub fn new(tokens: &[Token], listen: SocketAddr) -> anyhow::Result<Self> {
        ensure!(
            !tokens.is_empty() || listen.ip().is_loopback(),
            "the API would be open to anyone who can reach {listen}: add [[api.tokens]] to the configuration, \
             or listen on 127.0.0.1"
        );
        let mut grants: Vec<(String, Caller)> = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            let secret = checked_secret(token).with_context(|| format!("api.tokens[{at}]"))?;
            ensure!(grants.iter().all(|(other, _)| *other != secret), "api.tokens[{at}] repeats an earlier secret");
            grants.push((secret, Caller { role: token.role, tenant: token.tenant.clone(), token: Some(at) }));
        }
        Ok(Self(grants))
    }

    pub fn has_tokens(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn caller(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        if !self.has_tokens() {
            return Ok(Caller { role: TokenRole::Admin, tenant: None, token: None });
        }
        let offered = bearer(headers).ok_or_else(|| Code::Unauthorized.with("Send `Authorization: Bearer TOKEN`."))?;
        // Every secret is compared, so the time taken tells neither which one matched nor how much of it.
        let compare = |found, (secret, caller): &(String, Caller)| {
            if secret.as_bytes().ct_eq(offered.as_bytes()).into() { Some(caller.clone()) } else { found }
        };
        self.0.iter().fold(None, compare).ok_or_else(|| Code::Unauthorized.with("This token is not known."))
    }

    /// With no tokens, all that protects the API is that it is local. A web page must not lend it the visitor's
    /// browser, neither by calling it directly (`Origin`) nor by pointing its own name at loopback (`Host`).
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let host = header_text(headers, header::HOST).unwrap_or_default();
        let same_origin = headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"));
        if self.has_tokens() || (is_local(host) && same_origin) {
            return Ok(());
        }
        Err(Code::Forbidden.with(
            "With no tokens configured, the API answers only to localhost, and to no other site's pages. \
             Add [[api.tokens]] to the configuration to reach it by another name.",
        ))
    }
}

/// The token's secret, once all of its keys have been checked.
fn checked_secret(token: &Token) -> anyhow::Result<String> {
    let secret = match (&token.token, &token.token_file) {
        (Some(secret), None) => secret.clone(),
        (None, Some(path)) => {
            // The path is left out of the error, since it may be the secret under the wrong key.
            let text =
                read_text(path).map_err(|error| anyhow!("cannot read its token_file: {}", error.root_cause()))?;
            text.trim().to_owned()
        }
        _ => bail!("give either token or token_file"),
    };
    ensure!(
        secret.len() >= MIN_TOKEN_CHARS && secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "the secret must be {MIN_TOKEN_CHARS} or more ASCII characters with no spaces; try `openssl rand -hex 32`"
    );
    match (token.role, &token.tenant) {
        (TokenRole::Admin, Some(_)) => {
            bail!("an admin token covers every tenant: drop `tenant`, or use the role `write`")
        }
        (TokenRole::Admin, None) => {}
        (_, Some(tenant)) => check_id("tenant", tenant)?,
        (_, None) => bail!("a read or write token needs a `tenant`"),
    }
    Ok(secret)
}

pub fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(secret.trim()) } else { None }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
