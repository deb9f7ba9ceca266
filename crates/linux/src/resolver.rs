//! Looking up host names from a static binary.

/// Keeps look-ups to /etc/hosts and DNS, which a static glibc has built in. For any other source
/// in nsswitch.conf it would load a library that was made for another glibc, and may crash.
///
/// Call it before any thread starts.
pub fn use_built_in_resolver() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: this is its declaration in <nss.h>, and both strings end in NUL and are static.
        // It changes glibc's global state, so no look-up may be running: `main` calls it first.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
