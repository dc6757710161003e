//! A stack in metadata whose top few values are reached by fraction, which needs no bounds check.

use core::ptr::NonNull;

use crate::sys::meta;

/// See the module. All of `bottom..end` is initialised, and `top` lies within or just past it.
///
/// It has no padding, so that its owner's fields fit in the same cache line.
#[repr(C, packed(2))]
pub struct Stack<T> {
    top: NonNull<T>,
    /// `width` values above the bottom.
    low: NonNull<T>,
    end: NonNull<T>,
    width: u16,
}

// SAFETY: a stack owns its values.
unsafe impl<T: Send> Send for Stack<T> {}

/// The top `width` values of a stack that has so many.
///
/// It has copies of the stack's fields, which the compiler would load again after each atomic access.
pub struct Top<'a, T> {
    stack: &'a mut Stack<T>,
    top: NonNull<T>,
    width: usize,
}

/// A value that lies ready above the top of a stack, where it takes no register.
pub struct Staged<'a, T>(&'a mut Stack<T>);

impl<T: Copy + 'static> Stack<T> {
    /// An empty stack with room for `width` values, one at least, and `more`.
    pub fn new(width: u16, more: u32, filler: T) -> Option<Self> {
        let width = width.max(1);
        let len = width as usize + more as usize;
        let bottom = NonNull::from(meta::fill(len, |_| filler)?).cast::<T>();
        // SAFETY: both are within or just past the new values.
        unsafe { Some(Self { top: bottom, low: bottom.add(width as usize), end: bottom.add(len), width }) }
    }

    fn bottom(&self) -> NonNull<T> {
        // SAFETY: `new` added this much.
        unsafe { self.low.sub(self.width as usize) }
    }

    /// The number of values in a [`Top`].
    pub fn width(&self) -> usize {
        self.width as usize
    }

    /// The room beyond the width.
    pub fn more(&self) -> usize {
        // SAFETY: `new` added this much.
        unsafe { self.end.offset_from_unsigned(self.low) }
    }

    /// The values, bottom first.
    pub fn values(&self) -> &[T] {
        // SAFETY: see the type.
        unsafe { NonNull::slice_from_raw_parts(self.bottom(), self.top.offset_from_unsigned(self.bottom())).as_ref() }
    }

    /// Lends `change` all the room and the number of values in it, and takes the new number from it.
    #[inline]
    pub fn rearrange(&mut self, change: impl FnOnce(&mut [T], usize) -> usize) {
        let (bottom, len) = (self.bottom(), self.values().len());
        // SAFETY: see the type; the new top is kept within the room.
        unsafe {
            let room = self.end.offset_from_unsigned(bottom);
            self.top = bottom.add(change(NonNull::slice_from_raw_parts(bottom, room).as_mut(), len).min(room));
        }
    }

    /// Whether there is no room.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        ({ self.top }) == { self.end }
    }

    /// Puts `value` just above the top, unless there is no room. The stack is unchanged until that is pushed.
    #[inline(always)]
    pub fn stage(&mut self, value: T) -> Option<Staged<'_, T>> {
        let top = self.top;
        if top == { self.end } {
            return None;
        }
        // SAFETY: `top` is below the end.
        unsafe { top.write(value) };
        Some(Staged(self))
    }

    /// The top values, if there are `width` of them.
    #[inline(always)]
    pub fn top(&mut self) -> Option<Top<'_, T>> {
        let (top, width) = (self.top, self.width());
        (top >= { self.low }).then_some(Top { stack: self, top, width })
    }
}

impl<T: Copy> Staged<'_, T> {
    /// The value.
    #[inline(always)]
    pub fn value(&mut self) -> &mut T {
        let mut top = self.0.top;
        // SAFETY: the top was below the end, and the stack has been borrowed since.
        unsafe { top.as_mut() }
    }

    /// Makes the value the top.
    #[inline(always)]
    pub fn push(self) {
        // SAFETY: as above.
        self.0.top = unsafe { self.0.top.add(1) };
    }
}

impl<T: Copy> Top<'_, T> {
    /// The place that lies `fraction / 2³²` of the way down.
    #[inline(always)]
    fn place(&self, fraction: u32) -> NonNull<T> {
        let depth = (fraction as usize * self.width) >> 32;
        // SAFETY: the depth is below the width, and the stack has that many values.
        unsafe { self.top.sub(depth + 1) }
    }

    /// The value that lies `fraction / 2³²` of the way down.
    #[inline(always)]
    pub fn get(&self, fraction: u32) -> T {
        // SAFETY: the place holds a value.
        unsafe { self.place(fraction).read() }
    }

    /// Takes that value out. The topmost fills the hole.
    #[inline(always)]
    pub fn take(self, fraction: u32) -> T {
        let (place, topmost) = (self.place(fraction), self.place(0));
        self.stack.top = topmost;
        // SAFETY: both places hold values.
        unsafe { place.replace(topmost.read()) }
    }
}
