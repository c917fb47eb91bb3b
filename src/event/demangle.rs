//! Turns a kernel's symbol into the name that its author wrote.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// CUTLASS's templates nest far deeper than the demangler allows by default.
const DEPTH: u32 = 512;
/// Enough for `DEPTH` in an unoptimized build. The caller may be on a small stack, or a fiber's of unknown size.
const STACK_BYTES: usize = 8 << 20;
/// Back-references let a short symbol stand for gigabytes of text.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The demangled name, or the symbol itself if it is not a mangled C++ name.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !symbol.starts_with("_Z") {
        return symbol.into();
    }
    let demangled = stacker::grow(STACK_BYTES, || {
        let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEPTH)).ok()?;
        let mut text = Bounded(String::new());
        parsed.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(DEPTH)).ok()?;
        Some(text.0)
    });
    demangled.map_or(symbol.into(), Cow::Owned)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_TEXT_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn mangled_names_become_signatures_and_others_stay() {
        assert_eq!(demangle("_Z4gemmPfi"), "gemm(float*, int)");
        assert_eq!(demangle("_ZN2at6native4fillILi4EEEvi"), "void at::native::fill<4>(int)");
        for plain in ["f", "triton_poi_fused_0", "_Znonsense", ""] {
            assert_eq!(demangle(plain), plain);
        }
    }

    #[test]
    fn deep_nesting_is_safe_on_a_small_stack() {
        let nested = |depth| format!("_Z1f{}i{}", "1aI".repeat(depth), "E".repeat(depth));
        let on_small_stack = std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
            assert!(demangle(&nested(40)).starts_with("f(a<a<"));
            assert_eq!(demangle(&nested(5000)), nested(5000));
        });
        on_small_stack.unwrap().join().unwrap();
    }
}
