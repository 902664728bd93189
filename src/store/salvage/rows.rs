//! The rows on one page of a table. See <https://sqlite.org/fileformat2.html>. Throughout, `None` means damage.

use rusqlite::types::Value;

use super::pages::{PAGE_BYTES, Pages};

const TABLE_LEAF: u8 = 0x0d;
const LEAF_HEAD: usize = 8;
/// No row is longer, so a garbled length allocates nothing.
const MAX_ROW_BYTES: usize = 128 << 20;
/// The most of a row that stays on its page, and the least if the rest overflows.
const MOST_LOCAL: usize = PAGE_BYTES - 35;
const LEAST_LOCAL: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;

/// A row, which does not say of which table it is.
pub struct Row {
    pub id: i64,
    /// An `INTEGER PRIMARY KEY` is NULL here. Columns that were added after the row was written are missing.
    pub values: Vec<Value>,
}

/// Those that can be read. Pages of other kinds have none.
pub fn on<'a>(page: &'a [u8], pages: &'a Pages) -> impl Iterator<Item = Row> + 'a {
    let count = if page[0] == TABLE_LEAF { u16::from_be_bytes([page[3], page[4]]) } else { 0 };
    let offsets = page[LEAF_HEAD..].as_chunks().0.iter().take(count.into());
    offsets.filter_map(|offset| row(page.get(u16::from_be_bytes(*offset).into()..)?, pages))
}

fn row(mut cell: &[u8], pages: &Pages) -> Option<Row> {
    let length = usize::try_from(varint(&mut cell)?).ok().filter(|length| *length <= MAX_ROW_BYTES)?;
    let id = varint(&mut cell)?;
    let fills_its_last_page = LEAST_LOCAL + length.saturating_sub(LEAST_LOCAL) % (PAGE_BYTES - 4);
    let local = [length, fills_its_last_page].into_iter().find(|it| *it <= MOST_LOCAL).unwrap_or(LEAST_LOCAL);
    let mut record = cell.split_off(..local)?.to_vec();
    // The cell ends with the number of the first overflow page, and each of those begins with that of the next.
    let mut next = cell.first_chunk().copied();
    while record.len() < length {
        let page = pages.get(u32::from_be_bytes(next?))?;
        record.extend_from_slice(&page[4..PAGE_BYTES.min(4 + length - record.len())]);
        next = page.first_chunk().copied();
    }
    Some(Row { id, values: values(&record)? })
}

fn values(record: &[u8]) -> Option<Vec<Value>> {
    let mut rest = record;
    let head_length = usize::try_from(varint(&mut rest)?).ok()?;
    let (mut types, mut content) =
        (record.get(record.len() - rest.len()..head_length)?, &record[head_length..]);
    let mut values = Vec::new();
    while !types.is_empty() {
        values.push(match usize::try_from(varint(&mut types)?).ok()? {
            0 => Value::Null,
            code @ 1..=6 => {
                let bytes = content.split_off(..[1, 2, 3, 4, 6, 8][code - 1])?;
                let sign = -i64::from(bytes[0] >> 7);
                Value::Integer(bytes.iter().fold(sign, |number, byte| number << 8 | i64::from(*byte)))
            }
            code @ (8 | 9) => Value::Integer(code as i64 - 8),
            // No table has a float.
            7 | 10 | 11 => return None,
            code => {
                let bytes = content.split_off(..(code - 12) / 2)?.to_vec();
                if code % 2 == 0 { Value::Blob(bytes) } else { Value::Text(String::from_utf8(bytes).ok()?) }
            }
        });
    }
    content.is_empty().then_some(values)
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | i64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | i64::from(*bytes.split_off_first()?))
}
