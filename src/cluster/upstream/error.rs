//! How a request to the apiserver fails, and whether it can have had an effect.

use http::StatusCode;

use super::target::Server;
use crate::k8s::status::Status;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("has no credentials to use: {0}")]
    Credentials(String),
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    /// It provably did nothing with the request.
    #[error("did not take the request: {0}")]
    Unprocessed(String),
    /// A redirect that can be neither followed nor passed on.
    #[error("redirected the request to {location} with {code}, which kubepawl does not follow: {advice}")]
    Redirected { code: u16, location: String, advice: &'static str },
    #[error("broke off before it answered: {0}")]
    Broken(String),
    #[error("has stopped answering")]
    Silent,
}

impl Error {
    pub fn may_have_been_applied(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Silent)
    }

    /// A name of few values, for `error.type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Credentials(_) => "credentials",
            Self::Unreachable(_) => "unreachable",
            Self::Unprocessed(_) => "unprocessed",
            Self::Redirected { .. } => "redirected",
            Self::Broken(_) => "broken",
            Self::Silent => "timeout",
        }
    }

    /// It never has Retry-After, which would make client-go send a write again.
    pub fn to_status(&self, server: &Server, is_write: bool) -> Status {
        let code = match self {
            Self::Credentials(_) | Self::Redirected { .. } | Self::Broken(_) => StatusCode::BAD_GATEWAY,
            Self::Unreachable(_) | Self::Unprocessed(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Silent => StatusCode::GATEWAY_TIMEOUT,
        };
        let doubt =
            if is_write && self.may_have_been_applied() { "; the request may have been applied" } else { "" };
        let subject = if matches!(self, Self::Credentials(_)) { "the proxy for" } else { "the apiserver at" };
        Status::new(code, format!("{subject} {server} {self}{doubt}"))
    }
}
