//! The gRPC admin API. Generated types stay in here.

pub mod answers;
pub mod client;
pub mod endpoint;
mod explain;
pub mod grants;
mod policy_message;
mod report;
pub mod server;
mod service;
mod status;
pub mod status_answer;
mod wire;

mod pb {
    tonic::include_proto!("kubepawl.admin.v1");

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.descriptors"));
}
