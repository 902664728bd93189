//! The options of a delete or an eviction: where the apiserver finds them, and how to change them.

use bytes::Bytes;
use serde_json::{Value, json};

use super::body::{Document, Kind, Schema, Unreadable, field};
use super::encoding::Encoding;
use super::query::{self, Pair};
use super::request::Removal;

const GRACE: &str = "gracePeriodSeconds";
const ORPHAN: &str = "orphanDependents";
const POLICY: &str = "propagationPolicy";
const DRY_RUN: &str = "dryRun";
const UNSAFE: &str = "ignoreStoreReadErrorWithClusterBreakingPotential";

const PRECONDITIONS: Schema = &[field(1, "uid", Kind::Text), field(2, "resourceVersion", Kind::Text)];
const OPTIONS: Schema = &[
    field(1, GRACE, Kind::Int),
    field(2, "preconditions", Kind::Message(PRECONDITIONS)),
    field(3, ORPHAN, Kind::Bool),
    field(4, POLICY, Kind::Text),
    field(5, DRY_RUN, Kind::Texts),
    field(6, UNSAFE, Kind::Bool),
];
const EVICTION: Schema = &[field(2, "deleteOptions", Kind::Message(OPTIONS))];

/// A request that removes objects, and that the apiserver would accept as far as can be told.
#[derive(Clone, Debug)]
pub struct Delete {
    pub removal: Removal,
    query: String,
    /// The caller's body, or the one that says what the query says.
    document: Document,
    came_with_body: bool,
    edited: bool,
}

impl Delete {
    pub fn read(
        removal: Removal,
        query: &str,
        encoding: Option<Encoding>,
        body: Bytes,
    ) -> Result<Self, Unreadable> {
        let came_with_body = !body.is_empty();
        // The apiserver reads a DELETE's query only if its body is empty. An eviction's options are in its body.
        let document = match (removal, came_with_body) {
            (Removal::Eviction, _) => Document::read(encoding, body, EVICTION),
            (_, true) => Document::read(encoding, body, OPTIONS),
            (_, false) => {
                Document::read(Some(Encoding::Json), from_query(query)?.to_string().into(), OPTIONS)
            }
        }?;
        let delete = Self { removal, query: query.into(), document, came_with_body, edited: false };
        validate(delete.options()).map(|()| delete)
    }

    /// The options that are set, under their JSON names.
    pub fn options(&self) -> &Value {
        match self.removal {
            Removal::Eviction => &self.document.fields()["deleteOptions"],
            _ => self.document.fields(),
        }
    }

    pub fn grace_period(&self) -> Option<i64> {
        self.options()[GRACE].as_i64()
    }

    pub fn uid(&self) -> Option<&str> {
        self.options()["preconditions"]["uid"].as_str()
    }

    pub fn resource_version(&self) -> Option<&str> {
        self.options()["preconditions"]["resourceVersion"].as_str()
    }

    /// Whether this is the delete of a corrupt object, which may have no preconditions.
    pub fn ignores_read_errors(&self) -> bool {
        self.options()[UNSAFE] == true
    }

    /// The options that say what becomes of dependents.
    pub fn propagation(&self) -> Value {
        [POLICY, ORPHAN]
            .into_iter()
            .filter_map(|name| Some((name, self.options().get(name)?.clone())))
            .collect()
    }

    pub fn is_dry_run(&self) -> bool {
        // An eviction is a create, and a create does read its query.
        self.options()[DRY_RUN].get(0).is_some()
            || self.removal == Removal::Eviction && self.query_asks_dry_run()
    }

    pub fn query_asks_dry_run(&self) -> bool {
        query::pairs(&self.query).any(|pair| pair.key == DRY_RUN && pair.value == "All")
    }

    pub fn came_with_body(&self) -> bool {
        self.came_with_body
    }

    /// The query's options that the body does not repeat, and that the apiserver therefore ignores.
    pub fn ignored_query_options(&self) -> Vec<&'static str> {
        let ignored = |name: &&str| {
            let Some(asked) = query::first(&self.query, name) else { return false };
            let options = self.options();
            match *name {
                // On a collection it is a list option too, and that one is honoured.
                "resourceVersion" if self.removal == Removal::Collection => false,
                "uid" | "resourceVersion" => !asked.is_empty() && options["preconditions"][name] != *asked,
                GRACE => asked.parse::<i64>().ok().is_none_or(|seconds| options[GRACE] != seconds),
                ORPHAN | UNSAFE => options[name] != query::is_true(&asked),
                DRY_RUN => !self.is_dry_run(),
                _ => options[name] != *asked,
            }
        };
        [GRACE, POLICY, ORPHAN, DRY_RUN, "uid", "resourceVersion", UNSAFE]
            .into_iter()
            .filter(ignored)
            .collect()
    }

    /// Sends the body even if nothing in it changes.
    pub fn make_explicit(&mut self) {
        self.edited |= !self.came_with_body;
    }

    pub fn set_dry_run(&mut self) -> Result<(), Unreadable> {
        self.set(&[DRY_RUN], json!(["All"]))
    }

    pub fn set_uid(&mut self, uid: &str) -> Result<(), Unreadable> {
        self.set(&["preconditions", "uid"], uid.into())
    }

    pub fn set_resource_version(&mut self, version: &str) -> Result<(), Unreadable> {
        self.set(&["preconditions", "resourceVersion"], version.into())
    }

    pub fn set_grace_period(&mut self, seconds: u32) -> Result<(), Unreadable> {
        self.set(&[GRACE], seconds.into())?;
        if !self.came_with_body {
            // So that the audit log's URL does not contradict its body.
            let replace = |raw: &str| match Pair::parse(raw) {
                Some(pair) if pair.key == GRACE => format!("{GRACE}={seconds}"),
                _ => raw.to_owned(),
            };
            self.query = self.query.split('&').map(replace).collect::<Vec<_>>().join("&");
        }
        Ok(())
    }

    fn set(&mut self, path: &[&str], value: Value) -> Result<(), Unreadable> {
        let parent: &[&str] = if self.removal == Removal::Eviction { &["deleteOptions"] } else { &[] };
        self.document.set(&[parent, path].concat(), value)?;
        self.edited = true;
        Ok(())
    }

    pub fn query(&self) -> &str {
        &self.query
    }

    /// The body to send in place of the caller's. It is JSON if the caller sent none.
    pub fn rewritten_body(&self) -> Option<&Bytes> {
        self.edited.then(|| self.document.bytes())
    }
}

/// The query that means what these options mean.
pub fn as_query(options: &Value) -> String {
    let mut pairs = Vec::new();
    for (name, value) in options.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => pairs.push(as_query(value)),
            Value::Array(items) => pairs.extend(items.iter().map(|item| as_query(&json!({name: item})))),
            Value::String(text) => pairs.push(format!("{name}={}", query::escape(text))),
            other => pairs.push(format!("{name}={other}")),
        }
    }
    pairs.join("&")
}

/// The body that means what the query means. The apiserver reads the query only if there is no body.
fn from_query(query: &str) -> Result<Value, Unreadable> {
    // Up to 1.25, a collection delete fails with `meta.k8s.io/v1`.
    let mut body = json!({"kind": "DeleteOptions", "apiVersion": "v1"});
    if let Some(seconds) = query::first(query, GRACE) {
        body[GRACE] =
            seconds.parse::<i64>().map_err(|_| Unreadable(format!("{GRACE} is not an integer")))?.into();
    }
    for name in ["uid", "resourceVersion"] {
        if let Some(value) = query::first(query, name).filter(|value| !value.is_empty()) {
            body["preconditions"][name] = value.into();
        }
    }
    for name in [ORPHAN, UNSAFE] {
        if let Some(value) = query::first(query, name) {
            body[name] = query::is_true(&value).into();
        }
    }
    if let Some(policy) = query::first(query, POLICY) {
        body[POLICY] = policy.into();
    }
    let dry_run: Vec<_> =
        query::pairs(query).filter(|pair| pair.key == DRY_RUN).map(|pair| pair.value).collect();
    if !dry_run.is_empty() {
        body[DRY_RUN] = dry_run.into();
    }
    Ok(body)
}

fn validate(options: &Value) -> Result<(), Unreadable> {
    if options[DRY_RUN].as_array().is_some_and(|values| values.iter().any(|value| value != "All")) {
        return Err(Unreadable::new("dryRun is not All"));
    }
    let Some(policy) = options[POLICY].as_str() else { return Ok(()) };
    if !options[ORPHAN].is_null() {
        return Err(Unreadable::new("orphanDependents and propagationPolicy are both set"));
    }
    if !matches!(policy, "Orphan" | "Background" | "Foreground") {
        return Err(Unreadable::new("propagationPolicy is not Orphan, Background or Foreground"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str, encoding: Encoding, body: impl AsRef<[u8]>) -> Result<Delete, Unreadable> {
        Delete::read(Removal::Object, query, Some(encoding), Bytes::copy_from_slice(body.as_ref()))
    }

    #[test]
    fn the_query_is_read_as_the_apiserver_reads_it() {
        for (query, expected) in [
            ("", json!({})),
            ("gracePeriodSeconds=-0&gracePeriodSeconds=5", json!({GRACE: 0})),
            ("grace%50eriodSeconds=00", json!({GRACE: 0})),
            ("GracePeriodSeconds=0&gracePeriodSeconds=0;a&dryRun=%zz", json!({})),
            (
                "orphanDependents=&uid=&resourceVersion=7",
                json!({ORPHAN: true, "preconditions": {"resourceVersion": "7"}}),
            ),
            ("orphanDependents=FALSE&dryRun=All&dryRun=All", json!({ORPHAN: false, DRY_RUN: ["All", "All"]})),
        ] {
            assert_eq!(read(query, Encoding::Json, "").unwrap().options(), &expected, "{query}");
            assert_eq!(read(&as_query(&expected), Encoding::Json, "").unwrap().options(), &expected);
        }
    }

    #[test]
    fn what_the_apiserver_rejects_is_unreadable() {
        for query in [
            "gracePeriodSeconds=",
            "gracePeriodSeconds=0.0",
            "dryRun=",
            "dryRun=All&dryRun=all",
            "propagationPolicy=orphan",
        ] {
            assert!(read(query, Encoding::Json, "").is_err(), "{query}");
        }
        for body in [" ", "[]", "{}x", r#"{"gracePeriodSeconds":0.0}"#, r#"{"gracePeriodSeconds":"0"}"#] {
            assert!(read("", Encoding::Json, body).is_err(), "{body}");
        }
        assert!(read("", Encoding::Protobuf, "k8s\0").is_err());
    }

    #[test]
    fn yaml_whose_lines_go_counts_differently_is_unreadable() {
        assert!(
            read("", Encoding::Yaml, "# \u{2028}preconditions: {uid: mine}\nkind: DeleteOptions").is_err()
        );
    }

    #[test]
    fn edits_are_spliced_into_the_callers_text() {
        use Encoding::{Json, Yaml};
        for (encoding, before, after) in [
            (Json, "null", r#"{"dryRun":["All"],"preconditions":{"uid":"u"}}"#),
            (
                Json,
                r#"{"gracePeriodSeconds":9, "gracePeriodSeconds":-0,"preconditions":{"uid":"a"},"preconditions":{}}"#,
                r#"{"gracePeriodSeconds":9, "gracePeriodSeconds":1,"preconditions":{"uid":"a"},"preconditions":{},"dryRun":["All"]}"#,
            ),
            (
                Yaml,
                "# é\ngracePeriodSeconds: 0x0 # now\ndryRun: []\npreconditions:\nx: 1\n",
                "# é\ngracePeriodSeconds: 1 # now\ndryRun: [\"All\"]\npreconditions: {\"uid\": \"u\"}\nx: 1\n",
            ),
            (
                Yaml,
                "preconditions:\n  resourceVersion: '1'",
                "dryRun: [\"All\"]\npreconditions:\n  uid: \"u\"\n  resourceVersion: '1'",
            ),
            (Yaml, "{}", r#"{"preconditions": {"uid": "u"}, "dryRun": ["All"]}"#),
        ] {
            let mut delete = read("", encoding, before).unwrap();
            delete.set_dry_run().unwrap();
            if delete.grace_period().is_some() {
                delete.set_grace_period(1).unwrap();
            }
            if delete.uid().is_none() {
                delete.set_uid("u").unwrap();
            }
            assert_eq!(delete.rewritten_body().unwrap(), after);
        }
    }

    #[test]
    fn an_anchored_value_is_not_edited() {
        assert!(
            read("", Encoding::Yaml, "gracePeriodSeconds: &a 0\nx: *a").unwrap().set_grace_period(1).is_err()
        );
    }

    #[test]
    fn only_options_that_differ_from_the_body_count_as_ignored() {
        let query = "gracePeriodSeconds=0&propagationPolicy=Orphan&uid=&pretty=1";
        let delete = read(query, Encoding::Json, r#"{"propagationPolicy":"Orphan"}"#).unwrap();
        assert_eq!(delete.ignored_query_options(), [GRACE]);
    }
}
