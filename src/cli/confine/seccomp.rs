//! The one thing that a confined command may not do with the terminal that it shares: type on it.

/// The numbers of `ioctl`, in each ABI that a process on this architecture can use.
const IOCTL: &[u32] = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
    &[16, 54, 0x4000_0000 | 514, 0x4000_0000 | 16]
} else if cfg!(all(target_endian = "little", any(target_arch = "aarch64", target_arch = "arm"))) {
    &[29, 54]
} else {
    &[]
};
/// `TIOCSTI` puts a key in the terminal's input, and `TIOCLINUX` pastes on a virtual console.
const TYPING: &[u32] = &[0x5412, 0x541c];

/// Offsets in `struct seccomp_data`: the call's number, and the half of its second argument that `ioctl` reads.
const NUMBER: u32 = 0;
const REQUEST: u32 = 24;

const LOAD: u16 = 0x20;
const JUMP_IF_EQUAL: u16 = 0x15;
const RETURN: u16 = 0x06;
const ALLOW: u32 = 0x7fff_0000;
const FAIL_WITH_EPERM: u32 = 0x0005_0001;

/// A filter in classic BPF, as `bwrap --seccomp` takes it. `None` on an architecture that is not known.
pub fn no_typing() -> Option<Vec<u8>> {
    let mut filter = Vec::new();
    let mut add = |code: u16, skipped_if_true: usize, value: u32| {
        filter.extend(
            code.to_ne_bytes().into_iter().chain([skipped_if_true as u8, 0]).chain(value.to_ne_bytes()),
        );
    };
    for (offset, values) in [(NUMBER, IOCTL), (REQUEST, TYPING)] {
        add(LOAD, 0, offset);
        // A match skips the other values, and the return after them.
        values.iter().enumerate().for_each(|(index, value)| add(JUMP_IF_EQUAL, values.len() - index, *value));
        add(RETURN, 0, ALLOW);
    }
    add(RETURN, 0, FAIL_WITH_EPERM);
    (!IOCTL.is_empty()).then_some(filter)
}
