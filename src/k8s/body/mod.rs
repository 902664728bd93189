//! Request bodies, read and edited as the apiserver reads them.
