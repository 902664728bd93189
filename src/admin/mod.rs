//! The gRPC admin API. Generated types stay in here.
