//! A kubeconfig's `oidc` auth-provider: its id-token is refreshed and written back, as kubectl does it.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use serde_json::Value;

use super::dial::Dialer;
use super::kubeconfig::{document, locked};
use super::login::Provider;
use super::pool::{Lane, Pool};
use super::target::{Basic, Credential, Server, Target};
use crate::cluster::body::Body;
use crate::k8s::fields::text;
use crate::k8s::kubeconfig::decode_base64;
use crate::k8s::query::escape;
use crate::k8s::{jwt, time, yaml};
use crate::store::files::write_atomically;

/// A token is given up this many seconds early, so that it does not expire on the way.
const MARGIN: i64 = 10;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 1 << 20;

impl Provider {
    /// The stored id-token while it is valid, or else a new one.
    pub async fn credential(&self) -> anyhow::Result<Credential> {
        let user = &self.user;
        if !self.get("id-token").is_empty() {
            let stored = credential(self.get("id-token"))
                .with_context(|| format!("the id-token of user {user:?} is not a JWT; log in again"))?;
            if !stored.has_expired() {
                return Ok(stored);
            }
        }
        let refreshed = tokio::time::timeout(TIME_LIMIT, self.refresh()).await;
        refreshed.context("the issuer did not answer").flatten().with_context(|| {
            format!("the id-token of user {user:?} has expired and cannot be refreshed; log in again")
        })
    }

    fn get(&self, key: &str) -> &str {
        self.config.get(key).map_or("", String::as_str)
    }

    async fn refresh(&self) -> anyhow::Result<Credential> {
        ensure!(!self.get("refresh-token").is_empty(), "there is no refresh-token");
        let issuer = self.get("idp-issuer-url").trim_end_matches('/');
        let discovery =
            Request::get(format!("{issuer}/.well-known/openid-configuration")).body(Body::empty())?;
        let (status, metadata) = self.ask(discovery).await?;
        let endpoint = metadata["token_endpoint"].as_str();
        let endpoint = endpoint.with_context(|| format!("the issuer named no token_endpoint ({status})"))?;
        let answer = self.redeem(endpoint).await?;
        let fresh = credential(text(&answer["id_token"])).context("the issuer gave no id_token")?;
        let this = self.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || this.store(&answer)).await? {
            tracing::warn!(
                error = format!("{error:#}"),
                "the refreshed tokens are in use, but were not saved"
            );
        }
        Ok(fresh)
    }

    /// Issuers want the client's name in a header or in the form. Like kubectl, this tries one, then the other.
    async fn redeem(&self, endpoint: &str) -> anyhow::Result<Value> {
        let field = |key| escape(self.get(key)).to_string();
        let client = Basic { name: field("client-id"), password: field("client-secret") };
        let mut form = format!("grant_type=refresh_token&refresh_token={}", field("refresh-token"));
        let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let in_header =
            post().header(AUTHORIZATION, client.header()).body(Body::Full(form.clone().into()))?;
        let (mut status, mut answer) = self.ask(in_header).await?;
        if !status.is_success() {
            form += &format!("&client_id={}", client.name);
            if !client.password.is_empty() {
                form += &format!("&client_secret={}", client.password);
            }
            (status, answer) = self.ask(post().body(Body::Full(form.into()))?).await?;
        }
        if !status.is_success() {
            // Only OAuth's own code, such as `invalid_grant`. A description could quote the token.
            let is_code =
                |code: &&str| code.len() <= 32 && code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
            bail!(
                "the issuer answered {status} ({})",
                answer["error"].as_str().filter(is_code).unwrap_or("no reason")
            );
        }
        Ok(answer)
    }

    async fn ask(&self, mut request: Request<Body>) -> anyhow::Result<(StatusCode, Value)> {
        let server = Server::parse(&request.uri().to_string()).context("the issuer's URL is not valid")?;
        let mut issuer = Target::new(server, String::new());
        issuer.ca = match (self.get("idp-certificate-authority-data"), self.get("idp-certificate-authority"))
        {
            ("", "") => None,
            ("", file) => Some(issuer.read(file.into())?),
            (data, _) => Some(decode_base64(data).context("idp-certificate-authority-data is not base64")?),
        };
        let dialer = Dialer::new(&issuer, None)?.into();
        let path = request.uri().path_and_query().cloned().context("the issuer's URL has no path")?;
        let exchange = async {
            let mut lease = Pool::default().open(Lane::Short, &dialer).await?;
            dialer.address(&mut request, path, lease.is_http2())?;
            let (head, body) = lease.send(request).await?.into_parts();
            let body = body.buffer(|size| size <= MAX_ANSWER).await.map_err(anyhow::Error::from_boxed)?;
            let answer = body.as_full().and_then(|bytes| serde_json::from_slice(bytes).ok());
            anyhow::Ok((head.status, answer.unwrap_or_default()))
        };
        exchange.await.with_context(|| format!("the issuer {}", issuer.server.authority))
    }

    /// A refresh-token may work only once, so kubectl must find its successor in the kubeconfig.
    fn store(&self, answer: &Value) -> anyhow::Result<()> {
        locked(&self.file, || self.rewrite(answer))
    }

    fn rewrite(&self, answer: &Value) -> anyhow::Result<()> {
        let file = self.file.canonicalize()?;
        let mut document = document::parse(&std::fs::read(&file)?)?;
        let mut users = document["users"].as_array_mut().into_iter().flatten();
        let config = users
            .find(|user| text(&user["name"]) == self.user)
            .and_then(|user| user.pointer_mut("/user/auth-provider/config"))
            .context("the user has gone from the kubeconfig")?;
        config["id-token"] = answer["id_token"].clone();
        if !text(&answer["refresh_token"]).is_empty() {
            config["refresh-token"] = answer["refresh_token"].clone();
        }
        write_atomically(&file, yaml::to_string(&document).as_bytes(), file.metadata()?.permissions().mode())
    }
}

/// `None` if the token is not a JWT. One that names no expiry counts as expired.
fn credential(token: &str) -> Option<Credential> {
    let claims = jwt::claims(token.as_bytes())?;
    let expiry = claims["exp"].as_f64().or_else(|| text(&claims["exp"]).parse().ok()).unwrap_or(0.0).max(0.0);
    let expires = Some(time::from_seconds(expiry as i64 - MARGIN));
    Some(Credential { token: Some(token.into()), certificate: None, expires })
}
