//! One X.509 certificate, and the extensions that verification reads.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Context, ensure};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

/// A certificate that Go would parse.
pub struct Certificate<'a> {
    pub der: &'a [u8],
    pub x509: X509Certificate<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> anyhow::Result<Self> {
        let parsed = X509Certificate::from_der(der).ok().filter(|(rest, _)| rest.is_empty());
        let (_, x509) = parsed.context("it is not an X.509 certificate")?;
        let this = Self { der, x509 };
        let is_negative = this.x509.raw_serial().first().is_some_and(|byte| *byte >= 0x80);
        ensure!(!is_negative, "{this} has a negative serial number");
        let mut seen = HashSet::new();
        for extension in this.x509.extensions() {
            ensure!(
                seen.insert(extension.oid.as_bytes()),
                "{this} has the extension {} twice",
                extension.oid
            );
            // To skip a restriction that cannot be read would be to lift it.
            let restricts = matches!(extension.oid.as_bytes(), [0x55, 0x1d, 15 | 17 | 19 | 30 | 36 | 37]);
            ensure!(
                !restricts || extension.parsed_extension().error().is_none(),
                "the extension {} of {this} is damaged",
                extension.oid
            );
        }
        Ok(this)
    }

    pub fn extensions(&self) -> impl Iterator<Item = &ParsedExtension<'_>> {
        self.x509.extensions().iter().map(|extension| extension.parsed_extension())
    }

    /// Its subject alternative names.
    pub fn names(&self) -> &[GeneralName<'_>] {
        let names = self.extensions().find_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => Some(names.general_names.as_slice()),
            _ => None,
        });
        names.unwrap_or_default()
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.x509.subject().iter_common_name().find_map(|name| name.as_str().ok());
        write!(f, "the certificate {:?}", name.unwrap_or("").chars().take(64).collect::<String>())
    }
}
