//! The declarations of `gssapi.h`, `gssapi_ext.h` and `krb5.h` that are used.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use super::Error;

/// It brings `libkrb5` with it. Other systems lay the structures below out differently.
const FILE: &str = "libgssapi_krb5.so.2";

pub type Handle = *mut c_void;

#[repr(C)]
pub struct Buffer {
    pub length: usize,
    pub value: *const u8,
}

impl Buffer {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            value: bytes.as_ptr(),
        }
    }
}

#[repr(C)]
pub struct Oid {
    length: u32,
    elements: *const u8,
}

impl Oid {
    pub const fn new(bytes: &'static [u8]) -> Self {
        Self {
            length: bytes.len() as u32,
            elements: bytes.as_ptr(),
        }
    }
}

#[repr(C)]
pub struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

#[repr(C)]
pub struct KeyValue {
    pub key: *const c_char,
    pub value: *const c_char,
}

#[repr(C)]
pub struct KeyValueSet {
    pub count: u32,
    pub elements: *const KeyValue,
}

macro_rules! functions {
    ($($name:ident = $symbol:literal($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers have no preconditions. Each symbol has the type
            // that its header declares, and lives as long as `_loaded`.
            unsafe {
                let loaded = libloading::Library::new(FILE)?;
                Ok(Library { $($name: *loaded.get($symbol)?,)* _loaded: loaded })
            }
        }
    };
}

functions! {
    import_name = "gss_import_name"(*mut u32, *const Buffer, *const Oid, *mut Handle) -> u32;
    display_name = "gss_display_name"(*mut u32, Handle, *mut Buffer, *mut *const Oid) -> u32;
    release_name = "gss_release_name"(*mut u32, *mut Handle) -> u32;
    release_buffer = "gss_release_buffer"(*mut u32, *mut Buffer) -> u32;
    display_status = "gss_display_status"(
        *mut u32, u32, c_int, *const Oid, *mut u32, *mut Buffer
    ) -> u32;
    acquire_cred_from = "gss_acquire_cred_from"(
        *mut u32, Handle, u32, *const OidSet, c_int, *const KeyValueSet, *mut Handle,
        *mut *mut OidSet, *mut u32
    ) -> u32;
    inquire_cred = "gss_inquire_cred"(
        *mut u32, Handle, *mut Handle, *mut u32, *mut c_int, *mut *mut OidSet
    ) -> u32;
    release_cred = "gss_release_cred"(*mut u32, *mut Handle) -> u32;
    init_sec_context = "gss_init_sec_context"(
        *mut u32, Handle, *mut Handle, Handle, *const Oid, u32, u32, *const c_void, *const Buffer,
        *mut *const Oid, *mut Buffer, *mut u32, *mut u32
    ) -> u32;
    accept_sec_context = "gss_accept_sec_context"(
        *mut u32, *mut Handle, Handle, *const Buffer, *const c_void, *mut Handle, *mut *const Oid,
        *mut Buffer, *mut u32, *mut u32, *mut Handle
    ) -> u32;
    delete_sec_context = "gss_delete_sec_context"(*mut u32, *mut Handle, *mut Buffer) -> u32;
    wrap = "gss_wrap"(*mut u32, Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer) -> u32;
    unwrap = "gss_unwrap"(
        *mut u32, Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32
    ) -> u32;
    init_context = "krb5_init_context"(*mut Handle) -> i32;
    free_context = "krb5_free_context"(Handle);
    get_default_realm = "krb5_get_default_realm"(Handle, *mut *mut c_char) -> i32;
    free_default_realm = "krb5_free_default_realm"(Handle, *mut c_char);
    cc_resolve = "krb5_cc_resolve"(Handle, *const c_char, *mut Handle) -> i32;
    cc_destroy = "krb5_cc_destroy"(Handle, Handle) -> i32;
}

/// A failure is not remembered, so installing the library needs no restart.
pub fn library() -> Result<&'static Library, Error> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    let loaded = load().map_err(|error| {
        let cause = std::error::Error::source(&error);
        Error::NoLibrary(cause.map_or_else(|| error.to_string(), ToString::to_string))
    })?;
    Ok(LIBRARY.get_or_init(|| loaded))
}
