//! What a `new` that has failed does, wherever the C++ runtime lives and without allocating.
//!
//! A runtime that is linked statically has only the parts that its program uses, so nothing is asked of it but the
//! calls of the Itanium ABI that any `catch` brings in.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator::internal;
use s2alloc_inspect::image::{self, Image};
use s2alloc_linux::resolved;

macro_rules! runtime {
    ($($field:ident = $symbol:literal),* $(,)?) => {
        core::arch::global_asm!($(concat!(".weak ", $symbol)),*);

        /// The addresses of one runtime's symbols, or zeros.
        #[derive(Default)]
        struct Runtime {
            $($field: usize),*
        }

        impl Runtime {
            fn linked() -> Self {
                Self { $($field: resolved!($symbol)),* }
            }

            fn within(image: &Image) -> Self {
                let find = |name: &str| CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(|name| image::definition(image, name));
                Self { $($field: find(concat!($symbol, "\0")).unwrap_or(0)),* }
            }
        }
    };
}

runtime! {
    get_new_handler = "_ZSt15get_new_handlerv",
    allocate = "__cxa_allocate_exception",
    throw = "__cxa_throw",
    bad_alloc_type = "_ZTISt9bad_alloc",
    bad_alloc_table = "_ZTVSt9bad_alloc",
    exception_type = "_ZTISt9exception",
    derived_type_table = "_ZTVN10__cxxabiv120__si_class_type_infoE",
}

/// An object points this far into its class's virtual table, past an offset and the type.
const TABLE_HEAD: usize = 2 * size_of::<usize>();

impl Runtime {
    fn can_throw(&self) -> bool {
        self.allocate != 0
            && self.throw != 0
            && (self.has_bad_alloc() || self.exception_type != 0 && self.derived_type_table != 0)
    }

    fn has_bad_alloc(&self) -> bool {
        self.bad_alloc_type != 0 && self.bad_alloc_table != 0
    }

    /// The one in an image that `suits`.
    fn loaded(suits: impl Fn(&Image) -> bool) -> Option<Self> {
        let mut found = None;
        image::each(&mut |image| {
            found = suits(image).then(|| Self::within(image)).filter(Self::can_throw);
            found.is_some()
        });
        found
    }

    /// The runtime of the code at `site`: the process's, its own, or one that was loaded privately.
    fn of(site: usize) -> Option<Self> {
        let known = Some(Self::linked()).filter(Self::can_throw).or_else(|| Self::loaded(|image| image.holds(site)));
        known.or_else(|| Self::loaded(|_| true)).or_else(|| {
            // The caller hides its own. It can still catch what another copy throws.
            // SAFETY: the name is a C string, and the library is left open.
            unsafe { libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY) };
            Self::loaded(|_| true)
        })
    }

    /// The type of `std::bad_alloc` and its virtual table. They are made here if the linker has left them out.
    fn bad_alloc(&self) -> (usize, usize) {
        static TYPE: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
        static TABLE: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];
        extern "C" fn destroy() {}
        extern "C" fn what() -> *const c_char {
            c"std::bad_alloc".as_ptr()
        }
        if self.has_bad_alloc() {
            return (self.bad_alloc_type, self.bad_alloc_table);
        }
        let (of_type, destroy) = (TYPE.as_ptr().expose_provenance(), destroy as *const () as usize);
        let name = c"St9bad_alloc".as_ptr().expose_provenance();
        let words = [
            self.derived_type_table + TABLE_HEAD,
            name,
            self.exception_type,
            0,
            of_type,
            destroy,
            destroy,
            what as *const () as usize,
        ];
        TYPE.iter().chain(&TABLE).zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        (of_type, TABLE.as_ptr().expose_provenance())
    }
}

/// What a failed `new` calls before it tries again: the new-handler, or else `__cxa_throw`, whose first two `arguments`
/// are filled in. The call is from `site`.
pub extern "C" fn remedy(site: usize, arguments: &mut core::mem::MaybeUninit<[usize; 2]>) -> usize {
    let Some(runtime) = Runtime::of(site) else {
        internal::write_error(b"s2alloc: operator new is out of memory, and finds no C++ library to throw bad_alloc\n");
        // SAFETY: `abort` has no precondition.
        unsafe { libc::abort() }
    };
    // SAFETY: these are the types of the two functions. Neither throws, and the second gives room for the object.
    unsafe {
        if runtime.get_new_handler != 0
            && let handler @ 1.. = transmute::<usize, unsafe extern "C" fn() -> usize>(runtime.get_new_handler)()
        {
            return handler;
        }
        let (of_type, table) = runtime.bad_alloc();
        let object =
            transmute::<usize, unsafe extern "C" fn(usize) -> *mut usize>(runtime.allocate)(size_of::<usize>());
        object.write(table + TABLE_HEAD);
        arguments.write([object.expose_provenance(), of_type]);
    }
    runtime.throw
}
