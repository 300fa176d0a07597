use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::{
    error::Result,
    object::{AnyView, Decoder, Entry},
};

/// In KiB of decoded values, as estimated by [`cost`].
const CAPACITY: u32 = 24 << 10;
/// The values of `Entry::last_read` that are not times.
const UNREAD: u32 = 0;
const READ_AGAIN: u32 = 1;

/// Keeps the decoded values that are read again and again, within a bound.
///
/// Its clock counts what has been decoded. A value is admitted only if it would still have been
/// here had its last read kept it, so a pass over everything neither fills nor flushes the memo.
#[derive(Default)]
pub(super) struct Memo {
    clock: AtomicU32,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    ring: VecDeque<(Weak<Entry>, u32)>,
    cost: u32,
}

/// A decoded Pod takes about four and a half times its protobuf.
fn cost(entry: &Entry) -> u32 {
    (entry.len() * 9 / 2 / 1024) as u32 + 1
}

fn forget(entry: &Entry) {
    entry.notes.lock().take_if(|notes| {
        notes.views = Vec::new();
        notes.applied.is_none()
    });
}

impl Memo {
    /// With `keep`, the value stays for as long as the entry does, outside the bound.
    pub fn view(&self, entry: &Arc<Entry>, decoder: &Decoder, keep: bool) -> Result<AnyView> {
        if let Some((_, value)) =
            entry.notes.lock().iter().flat_map(|notes| &notes.views).find(|(id, _)| *id == decoder.id)
        {
            entry.last_read.store(READ_AGAIN, Relaxed);
            return Ok(value.clone());
        }
        let value = decoder.decode(entry)?;
        let cost = cost(entry);
        let now = self.clock.fetch_add(cost, Relaxed).wrapping_add(cost).max(READ_AGAIN + 1);
        let last = entry.last_read.swap(now, Relaxed);
        let repeated = last == READ_AGAIN || (last != UNREAD && now.wrapping_sub(last) <= CAPACITY);
        if keep || repeated {
            entry.notes.lock().get_or_insert_default().views.push((decoder.id, value.clone()));
        }
        if repeated && !keep {
            self.admit(entry, cost);
        }
        Ok(value)
    }

    fn admit(&self, entry: &Arc<Entry>, cost: u32) {
        let mut kept = self.kept.lock();
        kept.ring.push_back((Arc::downgrade(entry), cost));
        kept.cost += cost;
        // Each value gets one second chance, even if readers keep renewing them all.
        let mut chances = kept.ring.len();
        while kept.cost > CAPACITY
            && let Some((weak, cost)) = kept.ring.pop_front()
        {
            match weak.upgrade() {
                Some(entry) if entry.last_read.swap(UNREAD, Relaxed) == READ_AGAIN && chances > 0 => {
                    chances -= 1;
                    kept.ring.push_back((weak, cost));
                }
                entry => {
                    entry.inspect(|entry| forget(entry));
                    kept.cost -= cost;
                }
            }
        }
    }
}
