//! What `kubepawl status` says of the links and the background process.

use std::path::PathBuf;

use serde::Serialize;

use crate::app::background;
use crate::cli::links_dir;
use crate::cluster::upstream::background::Background;
use crate::cluster::upstream::background::wire::Held;
use crate::cluster::upstream::is_program;

/// It exists only if the links are on `PATH`, or the background process runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AlwaysOn {
    links_dir: Option<PathBuf>,
    links: Vec<String>,
    background: Option<Held>,
    problems: Vec<String>,
}

impl AlwaysOn {
    pub async fn find() -> Option<Self> {
        let path = links_dir::search_path();
        let links_dir = path.iter().find(|dir| links_dir::holds_links(dir)).cloned();
        let links = links_dir.as_deref().map(links_dir::names_in).unwrap_or_default();
        let found = links
            .iter()
            .filter_map(|name| path.iter().map(|dir| dir.join(name)).find(|file| is_program(file)));
        let unlinked = found.filter(|file| !file.parent().is_some_and(links_dir::holds_links));
        let mut problems: Vec<_> = unlinked
            .map(|file| format!("PATH finds {} and not its link, so it is not protected", file.display()))
            .collect();
        let background = match background::place() {
            Some(place) => Background::status(&place).await,
            None => Ok(None),
        };
        let background = background.unwrap_or_else(|error| {
            problems.push(format!("the background process is of no use: {error:#}; `kubepawl stop` ends it"));
            None
        });
        (links_dir.is_some() || background.is_some()).then_some(Self {
            links_dir,
            links,
            background,
            problems,
        })
    }

    /// Labels, and their values.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let links = match &self.links_dir {
            None => "not on this shell's PATH; add them with: eval \"$(kubepawl shellenv)\"".into(),
            Some(_) if self.links.is_empty() => {
                "none: no client was installed when this shell started".into()
            }
            Some(dir) => format!("{}, in {}", self.links.join(", "), dir.display()),
        };
        let mut rows = vec![("links", links)];
        match &self.background {
            None => rows.push(("process", "none in the background; the next command starts one".into())),
            Some(held) => rows.extend(rows_of(held)),
        }
        rows.extend(self.problems.iter().map(|problem| ("PROBLEM", problem.clone())));
        rows
    }
}

fn rows_of(held: &Held) -> Vec<(&'static str, String)> {
    let Held { pid, version, start_time, cache_entries, cache_bytes, .. } = held;
    let mut rows =
        vec![("process", format!("{pid}, in the background, version {version}, since {start_time:.0}"))];
    rows.extend(held.clusters.iter().map(|it| {
        (
            "cluster",
            format!("{} (context {}), {} open, {} reads", it.server, it.context, it.connections, it.reads),
        )
    }));
    rows.extend(held.logins.iter().map(|it| {
        (
            "login",
            format!(
                "context {}, from {:.0}, for reads until {:.0}",
                it.context, it.login_time, it.expire_time
            ),
        )
    }));
    rows.push(("discovery", format!("{cache_entries} entries, {cache_bytes} bytes")));
    rows
}
