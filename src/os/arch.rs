//! All that depends on the processor: the cycle counter, and the jumps that the preload shim is made of.
//!
//! The shim includes this file too, so it uses nothing else in the crate.

pub use this::*;

#[cfg(target_arch = "x86_64")]
mod this {
    use core::arch::x86_64::{__cpuid, _rdtsc};

    /// The version of `dlsym` that every glibc for this processor has.
    #[allow(dead_code, reason = "the shim uses it")]
    pub const DLSYM_VERSION: &core::ffi::CStr = c"GLIBC_2.2.5";
    /// The kernel's name for the cycle counter as a clock source.
    pub const CLOCK_SOURCE: &str = "tsc";

    #[inline(always)]
    pub fn cycles() -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { _rdtsc() }
    }

    /// Asks for the cache line at `address`, which may be any.
    #[inline(always)]
    pub fn prepare_to_write<T>(address: *const T) {
        // SAFETY: a prefetch never faults, and a processor that lacks this one ignores it.
        unsafe { core::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags)) };
    }

    /// Whether the counter keeps one rate through frequency changes and sleep.
    #[allow(unused_unsafe)]
    pub fn cycles_are_steady() -> bool {
        // SAFETY: every x86-64 processor has the instruction, and the first leaf says whether the second exists.
        unsafe { __cpuid(0x8000_0000).eax >= 0x8000_0007 && __cpuid(0x8000_0007).edx & (1 << 8) != 0 }
    }

    /// The body of a naked function that calls `$choose(first argument, second argument, return address, $extra)`
    /// and jumps to what it returns, with the caller's integer arguments and return address untouched.
    #[macro_export]
    #[doc(hidden)]
    macro_rules! choose_and_jump {
        ($choose:path, $extra:path) => {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 56", ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi", "mov [rsp+8], rsi", "mov [rsp+16], rdx",
                "mov [rsp+24], rcx", "mov [rsp+32], r8", "mov [rsp+40], r9",
                "mov rdx, [rsp+56]", "lea rcx, [rip+{extra}]", "call {choose}",
                "mov rdi, [rsp]", "mov rsi, [rsp+8]", "mov rdx, [rsp+16]",
                "mov rcx, [rsp+24]", "mov r8, [rsp+32]", "mov r9, [rsp+40]",
                "add rsp, 56", ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                choose = sym $choose, extra = sym $extra,
            )
        };
    }

    /// The body of a naked function that jumps to the address in the first word of the static `$slot`.
    #[macro_export]
    #[doc(hidden)]
    macro_rules! jump_through {
        ($slot:path) => {
            core::arch::naked_asm!("jmp [rip+{slot}]", slot = sym $slot)
        };
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    #[allow(dead_code, reason = "the shim uses it")]
    pub const DLSYM_VERSION: &core::ffi::CStr = c"GLIBC_2.17";
    pub const CLOCK_SOURCE: &str = "arch_sys_counter";

    #[inline(always)]
    pub fn cycles() -> u64 {
        let count;
        // SAFETY: Linux lets user code read the virtual counter.
        unsafe { core::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack)) };
        count
    }

    #[inline(always)]
    pub fn prepare_to_write<T>(address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe {
            core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        };
    }

    pub fn cycles_are_steady() -> bool {
        true
    }

    #[macro_export]
    #[doc(hidden)]
    macro_rules! choose_and_jump {
        ($choose:path, $extra:path) => {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, #-80]!", ".cfi_def_cfa_offset 80", ".cfi_offset x29, -80", ".cfi_offset x30, -72",
                "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "mov x2, x30", "adrp x3, {extra}", "add x3, x3, :lo12:{extra}", "bl {choose}", "mov x16, x0",
                "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]", "ldp x6, x7, [sp, #64]",
                "ldp x29, x30, [sp], #80", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                choose = sym $choose, extra = sym $extra,
            )
        };
    }

    #[macro_export]
    #[doc(hidden)]
    macro_rules! jump_through {
        ($slot:path) => {
            core::arch::naked_asm!("adrp x16, {slot}", "ldr x16, [x16, :lo12:{slot}]", "br x16", slot = sym $slot)
        };
    }
}
