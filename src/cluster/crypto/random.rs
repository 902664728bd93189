//! Random numbers, straight from the kernel.

use rand::TryRng;
use rand::rngs::SysRng;
use rustls::crypto::{GetRandomFailed, SecureRandom};

#[derive(Debug)]
pub struct Kernel;

impl SecureRandom for Kernel {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        SysRng.try_fill_bytes(bytes).map_err(|_| GetRandomFailed)
    }
}

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES], GetRandomFailed> {
    let mut bytes = [0; BYTES];
    Kernel.fill(&mut bytes).map(|()| bytes)
}
