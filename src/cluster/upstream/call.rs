//! What a caller says about a request, apart from the request itself.

use http::request::Parts;
use http::{HeaderMap, Response};

use super::error::Error;
use super::pool::Lane;
use crate::cluster::body::Body;

/// Is told of each attempt, to trace it.
pub trait Observer: Send + Sync {
    /// May add headers. What it returns comes back in [`Self::ended`].
    fn started(&self, request: &Parts, resends: u32, is_lookup: bool, headers: &mut HeaderMap) -> usize;

    fn ended(&self, attempt: usize, result: Result<&Response<Body>, &Error>);
}

/// What kind of request is being sent, and who is told of it.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub lane: Lane,
    pub is_lookup: bool,
    pub observer: Option<&'a dyn Observer>,
}

/// A [`Call`], and what the kubeconfig adds to it.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub call: Call<'a>,
    /// What the request's path goes under.
    pub prefix: &'a str,
    pub impersonates: bool,
}
