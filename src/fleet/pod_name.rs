//! A pod, as `--pod` names it.

use std::fmt;
use std::str::FromStr;

/// `NAME` or `NAMESPACE/NAME`, with or without the `pod/` that `kubectl get -o name` prints.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    /// Empty if it is not given.
    pub namespace: String,
    pub name: String,
}

impl FromStr for PodName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        let text = text.trim();
        match text.strip_prefix("pod/").unwrap_or(text).split('/').collect::<Vec<_>>()[..] {
            [name] if is_name(name) => Ok(Self { namespace: String::new(), name: name.into() }),
            [namespace, name] if is_name(namespace) && is_name(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("expected a pod's NAME, or NAMESPACE/NAME"),
        }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            "pod" => write!(f, "pod/pod/{}", self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_is_read_back_and_what_is_no_name_is_refused() {
        for (text, namespace) in
            [("web", ""), ("pod/web", ""), (" shop/web\r", "shop"), ("pod/pod/web", "pod")]
        {
            let pod: PodName = text.parse().unwrap();
            assert_eq!((&*pod.namespace, &*pod.name), (namespace, "web"));
            assert_eq!(pod.to_string().parse(), Ok(pod));
        }
        for text in ["", "shop/", "/web", "a/b/c", "..", "web?container=app"] {
            assert!(text.parse::<PodName>().is_err(), "{text}");
        }
    }
}
