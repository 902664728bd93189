//! The key exchange X25519MLKEM768, which Go prefers too. rustls has it only on aws-lc's random numbers.
//!
//! Each share and the secret are ML-KEM's bytes followed by X25519's (draft-ietf-tls-ecdhe-mlkem).

use libcrux_ml_kem::mlkem768::{self, MlKem768PrivateKey};
use rustls::crypto::ring::kx_group::X25519;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

use super::random::random;

const X25519_BYTES: usize = 32;
const INVALID_SHARE: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);

#[derive(Debug)]
pub struct X25519MlKem768;

/// A client that has sent its share.
struct Started {
    key: MlKem768PrivateKey,
    classical: Box<dyn ActiveKeyExchange>,
    share: Vec<u8>,
}

fn split<'a, T: TryFrom<&'a [u8]>>(share: &'a [u8]) -> Result<(T, &'a [u8]), Error> {
    let (first, classical) = share.split_last_chunk::<X25519_BYTES>().ok_or(INVALID_SHARE)?;
    Ok((first.try_into().map_err(|_| INVALID_SHARE)?, classical))
}

impl SupportedKxGroup for X25519MlKem768 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let (key, public) = mlkem768::generate_key_pair(random()?).into_parts();
        let classical = X25519.start()?;
        let share = [public.as_ref(), classical.pub_key()].concat();
        Ok(Box::new(Started { key, classical, share }))
    }

    /// The server's side.
    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let (public, classical) = split(share)?;
        if !mlkem768::validate_public_key(&public) {
            return Err(INVALID_SHARE);
        }
        let classical = X25519.start_and_complete(classical)?;
        let (ciphertext, secret) = mlkem768::encapsulate(&public, random()?);
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [ciphertext.as_ref(), &classical.pub_key].concat(),
            secret: [&secret, classical.secret.secret_bytes()].concat().into(),
        })
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        let (ciphertext, classical) = split(share)?;
        let classical = self.classical.complete(classical)?;
        Ok([&mlkem768::decapsulate(&self.key, &ciphertext), classical.secret_bytes()].concat().into())
    }

    /// It is offered on its own too, which spares a round trip to a server that has only X25519.
    fn hybrid_component(&self) -> Option<(NamedGroup, &[u8])> {
        Some((NamedGroup::X25519, self.classical.pub_key()))
    }

    fn complete_hybrid_component(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        self.classical.complete(share)
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::kx_group;

    use super::*;

    #[test]
    fn it_agrees_with_rustlss_own_as_client_and_as_server() {
        let (ours, theirs): (&dyn SupportedKxGroup, _) = (&X25519MlKem768, kx_group::X25519MLKEM768);
        for (client, server) in [(ours, theirs), (theirs, ours)] {
            let client = client.start().unwrap();
            let server = server.start_and_complete(client.pub_key()).unwrap();
            assert_eq!(
                client.complete(&server.pub_key).unwrap().secret_bytes(),
                server.secret.secret_bytes()
            );
        }
    }

    #[test]
    fn a_server_with_only_x25519_can_use_the_first_share() {
        let client = X25519MlKem768.start().unwrap();
        let server = kx_group::X25519.start_and_complete(client.hybrid_component().unwrap().1).unwrap();
        let secret = client.complete_hybrid_component(&server.pub_key).unwrap();
        assert_eq!(secret.secret_bytes(), server.secret.secret_bytes());
    }

    #[test]
    fn a_share_of_the_wrong_length_or_with_a_bad_half_is_refused() {
        let good = X25519MlKem768.start().unwrap().pub_key().to_vec();
        let (key, classical) = good.split_at(good.len() - X25519_BYTES);
        let (out_of_range, low_order) = (vec![0xff; key.len()], [0; X25519_BYTES]);
        let bad = [
            [&[][..], &[]],
            [&key[1..], classical],
            [&good, &[0]],
            [&out_of_range, classical],
            [key, &low_order],
        ];
        for share in bad.map(|halves| halves.concat()) {
            assert_eq!(X25519MlKem768.start_and_complete(&share).err(), Some(INVALID_SHARE));
            assert_eq!(X25519MlKem768.start().unwrap().complete(&share).err(), Some(INVALID_SHARE));
        }
    }
}
