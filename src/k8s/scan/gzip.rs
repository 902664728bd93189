//! Inflates a copy of a gzip stream, of any number of members, a piece at a time.

use flate2::{Decompress, FlushDecompress, Status};

use super::sighting::Lost;

/// Between members it holds no window, so a quiet watch costs nothing.
#[derive(Default)]
pub struct Inflater(Option<Decompress>);

impl Inflater {
    pub fn feed(
        &mut self,
        mut input: &[u8],
        mut plain: impl FnMut(&[u8]) -> Result<(), Lost>,
    ) -> Result<(), Lost> {
        let mut output = vec![0; input.len().saturating_mul(16).clamp(1 << 10, 128 << 10)];
        let mut more_output = false;
        while more_output || !input.is_empty() {
            let member = self.0.get_or_insert_with(|| Decompress::new_gzip(15));
            let before = (member.total_in(), member.total_out());
            let status = member.decompress(input, &mut output, FlushDecompress::None).map_err(|_| Lost)?;
            let (read, written) =
                ((member.total_in() - before.0) as usize, (member.total_out() - before.1) as usize);
            plain(&output[..written])?;
            input = &input[read..];
            // With a full buffer, the inflater may still hold output, even if no input is left.
            more_output = written == output.len();
            if status == Status::StreamEnd {
                (self.0, more_output) = (None, false);
            } else if read + written == 0 && !input.is_empty() {
                return Err(Lost);
            }
        }
        Ok(())
    }
}
