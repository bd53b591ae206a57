//! Schedules of one-block hashes, which a kernel drains as many at a time as it has lanes.

/// One hash from and to a buffer that the kernel is given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Job {
    /// The last two fields of the address.
    pub(crate) x: u16,
    pub(crate) y: u32,
    /// Byte offsets of the input and the output.
    pub(crate) from: usize,
    pub(crate) to: usize,
}

impl Job {
    /// What the address contributes to message words 4 and 5.
    #[inline(always)]
    pub(crate) fn words(self) -> [u32; 2] {
        [u32::from(self.x) << 16 | self.y >> 16, self.y << 16]
    }
}

pub(crate) trait Jobs {
    /// How many of the next jobs need no output of each other. Zero once all are done.
    fn ready(&self) -> usize;

    fn pop(&mut self) -> Job;
}

/// Rounds of equal width, where a job needs only the one in its column a round before.
///
/// A group of lanes may span two rounds, so no width leaves lanes idle.
pub(crate) struct Grid<F> {
    width: usize,
    left: usize,
    round: usize,
    column: usize,
    job: F,
}

impl<F: Fn(usize, usize) -> Job> Grid<F> {
    /// `job` is given the round and the column.
    pub(crate) fn new(rounds: usize, width: usize, job: F) -> Self {
        Self {
            width,
            left: rounds * width,
            round: 0,
            column: 0,
            job,
        }
    }
}

impl<F: Fn(usize, usize) -> Job> Jobs for Grid<F> {
    #[inline(always)]
    fn ready(&self) -> usize {
        self.left.min(self.width)
    }

    #[inline(always)]
    fn pop(&mut self) -> Job {
        let job = (self.job)(self.round, self.column);
        self.left -= 1;
        self.column += 1;
        let wraps = self.column == self.width;
        self.round += usize::from(wraps);
        self.column = std::hint::select_unpredictable(wraps, 0, self.column);
        job
    }
}

/// Chains of unequal length, taking one step each in turn.
///
/// Lanes stay full until fewer chains than lanes are left. Whether a chain rejoins the ring is
/// arithmetic, because with chains of a few steps a branch would be mispredicted half the time.
pub(crate) struct Ring {
    slots: [Slot; 256],
    head: u8,
    tail: u8,
    n: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(4))]
struct Slot {
    chain: u8,
    position: u8,
    end: u8,
}

impl Ring {
    /// One slot stays free, so that a full ring differs from an empty one.
    pub(crate) const CAPACITY: usize = 255;

    /// A ring for values of `n` bytes.
    #[inline(always)]
    pub(crate) fn new(n: usize) -> Self {
        Self {
            slots: [Slot::default(); 256],
            head: 0,
            tail: 0,
            n,
        }
    }

    /// Queues the steps of `chain` from `position` to `end`, if there are any.
    #[inline(always)]
    pub(crate) fn push(&mut self, chain: u8, position: u8, end: u8) {
        self.slots[usize::from(self.tail)] = Slot {
            chain,
            position,
            end,
        };
        self.tail = self.tail.wrapping_add(u8::from(position < end));
    }
}

impl Jobs for Ring {
    #[inline(always)]
    fn ready(&self) -> usize {
        self.tail.wrapping_sub(self.head).into()
    }

    #[inline(always)]
    fn pop(&mut self) -> Job {
        let slot = self.slots[usize::from(self.head)];
        self.head = self.head.wrapping_add(1);
        self.push(slot.chain, slot.position + 1, slot.end);
        let offset = usize::from(slot.chain) * self.n;
        Job {
            x: slot.chain.into(),
            y: slot.position.into(),
            from: offset,
            to: offset,
        }
    }
}
