//! Who refused a request. The apiserver says that only in its message.

/// Something between a controller and the object that it is to delete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Refuser {
    FailingWebhook(String),
    DenyingWebhook(String),
    Policy {
        name: String,
        binding: Option<String>,
    },
    /// The resource type, as kubectl takes it.
    Conversion(String),
}

impl Refuser {
    /// Every refuser that the message names. A namespace's condition joins many messages, so there may be several.
    pub fn all_in(message: &str) -> Vec<Self> {
        let after = |start: &'static str| message.split(start).skip(1);
        let failing = after("failed calling webhook \"")
            .filter_map(|rest| Some(Self::FailingWebhook(rest.split_once('"')?.0.into())));
        let denying = after("admission webhook \"").filter_map(|rest| {
            let (name, rest) = rest.split_once('"')?;
            rest.starts_with(" denied").then(|| Self::DenyingWebhook(name.into()))
        });
        let policies = after("ValidatingAdmissionPolicy '").filter_map(|rest| {
            let (name, rest) = rest.split_once('\'')?;
            let binding = rest.strip_prefix(" with binding '").and_then(|rest| rest.split_once('\''));
            Some(Self::Policy { name: name.into(), binding: binding.map(|(binding, _)| binding.into()) })
        });
        let conversions = after("conversion webhook for ").filter_map(|rest| {
            let (group, rest) = rest.split_once('/')?;
            let (kind, _) = rest.split_once(", Kind=")?.1.split_once(' ')?;
            Some(Self::Conversion(format!("{kind}.{group}")))
        });
        failing.chain(denying).chain(policies).chain(conversions).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refuser_in_a_joined_message_is_found() {
        let message = "Failed to delete all resource types, 3 remaining: admission webhook \"a.test\" denied the \
            request: no, conversion webhook for c.test/v1, Kind=W failed: Post, Internal error occurred: failed \
            calling webhook \"b.test\": failed to call webhook";
        let expected = [
            Refuser::FailingWebhook("b.test".into()),
            Refuser::DenyingWebhook("a.test".into()),
            Refuser::Conversion("W.c.test".into()),
        ];
        assert_eq!(Refuser::all_in(message), expected);
    }

    #[test]
    fn a_webhook_that_only_refuses_dry_runs_is_no_cause() {
        assert_eq!(Refuser::all_in("admission webhook \"a.test\" does not support dry run"), []);
    }
}
