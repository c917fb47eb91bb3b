//! What may stand in the way of our use of CUDA and CUPTI. Each is one word, so that it can be read without a lock.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

/// Declares an enum of which the process has one value, at first the first.
macro_rules! standing {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            fn word() -> &'static AtomicU8 {
                static WORD: AtomicU8 = AtomicU8::new(0);
                &WORD
            }

            pub fn now() -> Self {
                [$(Self::$variant,)*][usize::from(Self::word().load(SeqCst))]
            }

            pub fn set(self) {
                Self::word().store(self as u8, SeqCst);
            }

            /// Moves on to `next` if this is the value now, and returns whether it was.
            pub fn becomes(self, next: Self) -> bool {
                Self::word().compare_exchange(self as u8, next as u8, SeqCst, SeqCst).is_ok()
            }
        }
    };
}

standing! {
    /// Where the process is in its life.
    Stage {
        Running,
        /// It was forked from one that held CUPTI and had not yet started the driver.
        Forked,
        /// It was forked from one that was using CUDA, which does not work in a child.
        Inherited,
        Exiting,
    }
}

impl Stage {
    pub fn allows_cuda(self) -> bool {
        matches!(self, Self::Running | Self::Forked)
    }
}

standing! {
    /// The program's own use of CUPTI. Once it has reached for it, CUPTI is never ours again.
    Rival {
        Absent,
        Unsubscribed,
        Subscribed,
        /// It has been subscribed during the latest profile.
        LatelySubscribed,
    }
}
