//! Whose credentials the proxy holds.

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Request, StatusCode};
use serde_json::{Value, json};

use super::apiserver::Upstream;
use super::call::{Call, Route};
use super::error::Error;
use super::tls;
use crate::cluster::body::Body;
use crate::k8s::body::MAX_BYTES;
use crate::k8s::caller::OWN_AGENT;

impl Upstream {
    /// The `UserInfo` of the credentials themselves, whomever they impersonate, or the status that refused it.
    pub async fn whoami(&self, call: Call<'_>) -> Result<Result<Value, StatusCode>, Error> {
        // This needs no rights, works for any credential, and puts none in the audit log.
        for version in ["v1", "v1beta1"] {
            match self.review(version, "SelfSubjectReview", json!({}), call).await? {
                Err(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => {}
                status => return Ok(status.map(|status| status["userInfo"].clone())),
            }
        }
        // Before 1.27, do what a client would do with the same credentials.
        let session = self.session().await?;
        if let Some((username, groups)) = session.certificate().and_then(tls::subject) {
            return Ok(Ok(json!({"username": username, "groups": groups})));
        }
        let Some(token) = session.token() else { return Ok(Err(StatusCode::UNAUTHORIZED)) };
        let status = self.review("v1", "TokenReview", json!({"spec": {"token": token}}), call).await?;
        Ok(status.map(|status| status["user"].clone()))
    }

    /// Creates a review, and returns its `status`.
    async fn review(
        &self,
        version: &str,
        kind: &str,
        mut review: Value,
        call: Call<'_>,
    ) -> Result<Result<Value, StatusCode>, Error> {
        review["apiVersion"] = format!("authentication.k8s.io/{version}").into();
        review["kind"] = kind.into();
        let request =
            Request::post(format!("/apis/authentication.k8s.io/{version}/{}s", kind.to_lowercase()))
                .header(CONTENT_TYPE, "application/json")
                .header(ACCEPT, "application/json")
                .header(USER_AGENT, OWN_AGENT)
                .body(());
        let (request, ()) = request.map_err(|error| Error::Unprocessed(error.to_string()))?.into_parts();
        let route = Route { impersonates: false, ..self.route(call) };
        let (head, body) =
            self.send_by(route, &request, Body::Full(review.to_string().into())).await?.into_parts();
        let body =
            body.buffer(|size| size <= MAX_BYTES).await.map_err(|error| Error::Broken(error.to_string()))?;
        let answer: Value =
            body.as_full().and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default();
        Ok(if head.status.is_success() { Ok(answer["status"].clone()) } else { Err(head.status) })
    }
}
