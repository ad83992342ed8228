//! Asking for a cache line before it is needed.
//!
//! Most of a tiny task's cost is waiting for lines that the other side wrote last, and each lock or
//! unlock waits for all of them. Any address will do: a prefetch can't fault, and changes nothing.

#[inline(always)]
#[allow(unused_variables)]
pub(crate) fn for_write<T>(address: *const T) {
    // SAFETY: see above. A processor that lacks the instruction takes it for a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    // SAFETY: see above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

#[inline(always)]
#[allow(unused_variables)]
pub(crate) fn for_read<T>(address: *const T) {
    // SAFETY: see above.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    // SAFETY: see above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// [`for_write`], for every line of a `T`.
#[inline(always)]
pub(crate) fn all_for_write<T>(value: *const T) {
    let (start, size) = (value.cast::<u8>(), std::mem::size_of::<T>());
    (0..size).step_by(64).chain([size - 1]).for_each(|at| for_write(start.wrapping_add(at)));
}
