//! HTTP/2's header compression (RFC 7541), over httlib's table and Huffman code.
//!
//! h2 keeps its decoder private, and httlib's own copies every field and moves the rest of the block for each.

use httlib_hpack::table::Table;
use httlib_huffman::DecoderSpeed;

/// The protocol's default, which the listener does not change.
const TABLE_BYTES: u32 = 4096;

/// Decodes one connection's headers, and keeps its dynamic table.
pub struct Decoder(Table<'static>);

impl Default for Decoder {
    fn default() -> Self {
        Self(Table::with_dynamic_size(TABLE_BYTES))
    }
}

impl Decoder {
    /// Takes one instruction off `input`, and gives `field` the name and value if it has them.
    pub fn next(&mut self, input: &mut &[u8], field: impl FnOnce(&[u8], &[u8])) -> Option<()> {
        match *input.first()? {
            // A field from the table.
            0x80.. => {
                let (name, value) = self.0.get(read_integer(input, 7)?)?;
                field(name, value);
            }
            // A literal field that joins the table.
            0x40.. => {
                let (name, value) = self.read_literal(input, 6)?;
                field(&name, &value);
                self.0.insert(name, value);
            }
            // A new size for the table.
            0x20.. => {
                let size = read_integer(input, 5).filter(|size| *size <= TABLE_BYTES)?;
                self.0.update_max_dynamic_size(size);
            }
            // A literal field that stays out of the table.
            _ => {
                let (name, value) = self.read_literal(input, 4)?;
                field(&name, &value);
            }
        }
        Some(())
    }

    fn read_literal(&self, input: &mut &[u8], prefix_bits: u32) -> Option<(Vec<u8>, Vec<u8>)> {
        let name = match read_integer(input, prefix_bits)? {
            0 => read_string(input)?,
            index => self.0.get(index)?.0.to_vec(),
        };
        Some((name, read_string(input)?))
    }
}

fn read_integer(input: &mut &[u8], prefix_bits: u32) -> Option<u32> {
    let full = (1 << prefix_bits) - 1;
    let mut number = u32::from(*input.split_off_first()?) & full;
    if number < full {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *input.split_off_first()?;
        number += u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn read_string(input: &mut &[u8]) -> Option<Vec<u8>> {
    let is_huffman = *input.first()? >= 0x80;
    let length = read_integer(input, 7)? as usize;
    let bytes = input.split_off(..length)?;
    if !is_huffman {
        return Some(bytes.to_vec());
    }
    let mut text = Vec::with_capacity(length * 8 / 5);
    httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FourBits).ok().map(|()| text)
}

/// A field that neither reads the table nor changes it.
pub fn write_literal(name: &[u8], value: &[u8], output: &mut Vec<u8>) {
    output.push(0);
    for text in [name, value] {
        output.push(text.len().min(0x7f) as u8);
        if let Some(more) = text.len().checked_sub(0x7f) {
            prost::encoding::encode_varint(more as u64, output);
        }
        output.extend(text);
    }
}
