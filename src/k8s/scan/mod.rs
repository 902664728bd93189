//! Names and UIDs, picked out of answers as they stream past.
