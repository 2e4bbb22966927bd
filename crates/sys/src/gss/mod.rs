//! Kerberos through the GSS-API of MIT's library, which is loaded at the first call.
//!
//! Only [`Context::wrap`] and [`Context::unwrap`] are free of I/O. Every other call may read
//! `krb5.conf`, a keytab or a ticket cache, or wait for a KDC.

mod library;

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use self::library::{Buffer, Handle, KeyValue, KeyValueSet, Library, Oid, OidSet, library};

const CONTINUE_NEEDED: u32 = 1;
/// Mutual authentication, detection of replays and of reordering, confidentiality and integrity.
/// Credentials are not delegated.
const FLAGS: u32 = MUTUAL | 4 | 8 | 16 | 32;
const MUTUAL: u32 = 2;
const INITIATE: c_int = 1;
const ACCEPT: c_int = 2;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
const FAILURE: u32 = 13 << 16;

/// 1.2.840.113554.1.2.2
const KERBEROS: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
/// 1.2.840.113554.1.2.2.1, which is taken as it is written, with no look-up in DNS.
const PRINCIPAL_NAME: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

/// Why a call failed.
#[derive(Clone, Debug)]
pub enum Error {
    /// The loader's reason.
    NoLibrary(String),
    /// The library's answer.
    Status {
        /// The number of the GSS-API's routine error, such as 7 for `GSS_S_NO_CRED`.
        routine: u8,
        /// A `krb5_error_code`, an `errno`, or 0.
        code: i32,
        /// The library's words.
        text: String,
    },
}

impl Error {
    fn other(text: &str) -> Self {
        Self::Status {
            routine: (FAILURE >> 16) as u8,
            code: 0,
            text: text.to_owned(),
        }
    }
}

/// A token that was replayed or is out of order has only a supplementary bit, and fails too.
fn check(library: &Library, major: u32, minor: u32) -> Result<(), Error> {
    if major == 0 {
        return Ok(());
    }
    let (status, kind) = match minor {
        0 => (major, MAJOR_STATUS),
        _ => (minor, MINOR_STATUS),
    };
    let mut text = Output::new(library);
    // SAFETY: each pointer is to a live value of the declared type.
    unsafe { (library.display_status)(&mut 0, status, kind, &KERBEROS, &mut 0, &mut text.buffer) };
    Err(Error::Status {
        routine: (major >> 16) as u8,
        code: minor.cast_signed(),
        text: text.to_text(),
    })
}

fn c_string(bytes: &[u8]) -> Result<CString, Error> {
    CString::new(bytes).map_err(|_| Error::other("a name has a NUL in it"))
}

/// A buffer that the library fills and frees.
struct Output<'a> {
    library: &'a Library,
    buffer: Buffer,
}

impl<'a> Output<'a> {
    fn new(library: &'a Library) -> Self {
        let buffer = Buffer {
            length: 0,
            value: null(),
        };
        Self { library, buffer }
    }

    fn bytes(&self) -> &[u8] {
        if self.buffer.value.is_null() {
            return &[];
        }
        // SAFETY: the library has put `length` bytes there, which stay until `drop`.
        unsafe { std::slice::from_raw_parts(self.buffer.value, self.buffer.length) }
    }

    fn to_text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is empty or the library's own, and is not used again.
        unsafe { (self.library.release_buffer)(&mut 0, &mut self.buffer) };
    }
}

/// A name, a credential or a context, with the function that releases it.
struct Owned {
    handle: Handle,
    release: fn(&Library, &mut Handle),
    library: &'static Library,
}

// SAFETY: MIT's objects belong to no thread, and may be used by one thread at a time. `Owned` is
// not `Sync`.
unsafe impl Send for Owned {}

impl Owned {
    fn null(library: &'static Library, release: fn(&Library, &mut Handle)) -> Self {
        Self {
            handle: null_mut(),
            release,
            library,
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            (self.release)(self.library, &mut self.handle);
        }
    }
}

/// A principal.
pub struct Name(Owned);

impl Name {
    fn null(library: &'static Library) -> Self {
        Self(Owned::null(library, |library, handle| {
            // SAFETY: the handle is a name that the library made, and is not used again.
            unsafe { (library.release_name)(&mut 0, handle) };
        }))
    }

    /// One without a realm is in the default realm.
    pub fn new(principal: &str) -> Result<Self, Error> {
        let library = library()?;
        let (text, mut minor) = (c_string(principal.as_bytes())?, 0);
        let (text, mut name) = (Buffer::of(text.as_bytes()), Self::null(library));
        // SAFETY: each pointer is to a live value of the declared type, and the text is copied.
        let major = unsafe {
            (library.import_name)(&mut minor, &text, &PRINCIPAL_NAME, &mut name.0.handle)
        };
        check(library, major, minor).map(|()| name)
    }

    /// Two principals never have the same text.
    fn text(&self) -> Result<String, Error> {
        let library = self.0.library;
        let (mut text, mut minor) = (Output::new(library), 0);
        // SAFETY: the handle is a name or null, which is refused. The name's type is optional.
        let major = unsafe {
            (library.display_name)(&mut minor, self.0.handle, &mut text.buffer, null_mut())
        };
        check(library, major, minor)?;
        String::from_utf8(text.bytes().to_vec()).map_err(|_| Error::other("a name is not UTF-8"))
    }
}

/// Tickets for calling, or keys for being called.
pub struct Credential(Owned);

impl Credential {
    /// The tickets in `cache`, or in the user's default cache. With a `keytab`, the library gets
    /// them from the KDC when there are none, and again when they are half spent.
    pub fn for_initiating(
        name: Option<&Name>,
        cache: Option<&[u8]>,
        keytab: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let store = [(c"ccache", cache), (c"client_keytab", keytab)];
        Self::acquire(name, INITIATE, &store)
    }

    /// The keys of `name` in `keytab`.
    pub fn for_accepting(name: &Name, keytab: &[u8]) -> Result<Self, Error> {
        Self::acquire(Some(name), ACCEPT, &[(c"keytab", Some(keytab))])
    }

    fn acquire(
        name: Option<&Name>,
        usage: c_int,
        store: &[(&CStr, Option<&[u8]>)],
    ) -> Result<Self, Error> {
        let library = library()?;
        let given = (store.iter()).filter_map(|(key, value)| Some((*key, (*value)?)));
        let given = given.map(|(key, value)| Ok((key, c_string(value)?)));
        let given = given.collect::<Result<Vec<_>, Error>>()?;
        let elements = Vec::from_iter(given.iter().map(|(key, value)| KeyValue {
            key: key.as_ptr(),
            value: value.as_ptr(),
        }));
        let store = KeyValueSet {
            count: elements.len() as u32,
            elements: elements.as_ptr(),
        };
        let mechanism = KERBEROS;
        let mechanisms = OidSet {
            count: 1,
            elements: &mechanism,
        };
        let mut credential = Owned::null(library, |library, handle| {
            // SAFETY: the handle is a credential that the library made, and is not used again.
            unsafe { (library.release_cred)(&mut 0, handle) };
        });
        let mut minor = 0;
        // SAFETY: each pointer is null where that is allowed, or to a value that outlives the call.
        let major = unsafe {
            (library.acquire_cred_from)(
                &mut minor,
                name.map_or(null_mut(), |name| name.0.handle),
                u32::MAX,
                &mechanisms,
                usage,
                if elements.is_empty() { null() } else { &store },
                &mut credential.handle,
                null_mut(),
                // Asking for the lifetime makes the library find the tickets now.
                &mut 0,
            )
        };
        check(library, major, minor).map(|()| Self(credential))
    }

    /// Whose it is, and for how many more seconds.
    pub fn inquire(&self) -> Result<(String, u32), Error> {
        let library = self.0.library;
        let (mut name, mut seconds, mut minor) = (Name::null(library), 0, 0);
        // SAFETY: the handle is a credential, and the outputs are live or, where optional, null.
        let major = unsafe {
            (library.inquire_cred)(
                &mut minor,
                self.0.handle,
                &mut name.0.handle,
                &mut seconds,
                null_mut(),
                null_mut(),
            )
        };
        check(library, major, minor)?;
        Ok((name.text()?, seconds))
    }
}

/// What a client and a server share once a ticket has been shown.
pub struct Context(Owned);

impl Context {
    fn null(library: &'static Library) -> Self {
        Self(Owned::null(library, |library, handle| {
            // SAFETY: the handle is a context that the library made, and is not used again.
            unsafe { (library.delete_sec_context)(&mut 0, handle, null_mut()) };
        }))
    }

    /// Gets a ticket for `server`, and returns the token that shows it.
    pub fn initiate(credential: &Credential, server: &Name) -> Result<(Self, Vec<u8>), Error> {
        let mut context = Self::null(credential.0.library);
        let (token, _) = context.step(credential, server, &[])?;
        Ok((context, token))
    }

    /// Checks the reply by which the server proves that it could read the ticket.
    pub fn confirm(
        &mut self,
        credential: &Credential,
        server: &Name,
        reply: &[u8],
    ) -> Result<(), Error> {
        match self.step(credential, server, reply)? {
            (_, true) => Ok(()),
            (_, false) => Err(Error::other("the server has not proved who it is")),
        }
    }

    /// Also returns whether both sides are authenticated now.
    fn step(
        &mut self,
        credential: &Credential,
        server: &Name,
        input: &[u8],
    ) -> Result<(Vec<u8>, bool), Error> {
        let library = self.0.library;
        let (mut output, mut flags, mut minor) = (Output::new(library), 0, 0);
        // SAFETY: the handles are of the declared kinds, the context's being null at first. Each
        // other pointer is null where that is allowed, or to a value that outlives the call.
        let major = unsafe {
            (library.init_sec_context)(
                &mut minor,
                credential.0.handle,
                &mut self.0.handle,
                server.0.handle,
                &KERBEROS,
                FLAGS,
                0,
                null(),
                &Buffer::of(input),
                null_mut(),
                &mut output.buffer,
                &mut flags,
                null_mut(),
            )
        };
        check(library, major & !CONTINUE_NEEDED, minor)?;
        Ok((output.bytes().to_vec(), major == 0 && flags & MUTUAL != 0))
    }

    /// Checks a client's token. Returns its principal, and a reply unless it has asked for none.
    pub fn accept(credential: &Credential, token: &[u8]) -> Result<(Self, String, Vec<u8>), Error> {
        let library = credential.0.library;
        let (mut context, mut client) = (Self::null(library), Name::null(library));
        let (mut reply, mut minor) = (Output::new(library), 0);
        // SAFETY: the handle is a credential. Each other pointer is null where that is allowed, or
        // to a value that outlives the call.
        let major = unsafe {
            (library.accept_sec_context)(
                &mut minor,
                &mut context.0.handle,
                credential.0.handle,
                &Buffer::of(token),
                null(),
                &mut client.0.handle,
                null_mut(),
                &mut reply.buffer,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        };
        check(library, major, minor)?;
        Ok((context, client.text()?, reply.bytes().to_vec()))
    }

    /// Appends `text` to `token`, signed and perhaps encrypted.
    pub fn wrap(&mut self, encrypt: bool, text: &[u8], token: &mut Vec<u8>) -> Result<(), Error> {
        let library = self.0.library;
        let (mut output, mut is_encrypted, mut minor) = (Output::new(library), 0, 0);
        // SAFETY: the handle is a context or null, which is refused. The rest outlives the call.
        let major = unsafe {
            (library.wrap)(
                &mut minor,
                self.0.handle,
                encrypt.into(),
                0,
                &Buffer::of(text),
                &mut is_encrypted,
                &mut output.buffer,
            )
        };
        check(library, major, minor)?;
        if encrypt && is_encrypted == 0 {
            return Err(Error::other("the context cannot encrypt"));
        }
        token.extend_from_slice(output.bytes());
        Ok(())
    }

    /// Appends the text of the peer's next `token`, which must be `encrypted` if that is set.
    pub fn unwrap(
        &mut self,
        encrypted: bool,
        token: &[u8],
        text: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let library = self.0.library;
        let (mut output, mut is_encrypted, mut minor) = (Output::new(library), 0, 0);
        // The library may rotate a token in place.
        let mut token = token.to_vec();
        let input = Buffer {
            length: token.len(),
            value: token.as_mut_ptr(),
        };
        // SAFETY: the handle is a context or null, which is refused. The rest outlives the call.
        let major = unsafe {
            (library.unwrap)(
                &mut minor,
                self.0.handle,
                &input,
                &mut output.buffer,
                &mut is_encrypted,
                null_mut(),
            )
        };
        check(library, major, minor)?;
        if encrypted && is_encrypted == 0 {
            return Err(Error::other("a token is not encrypted"));
        }
        text.extend_from_slice(output.bytes());
        Ok(())
    }
}

/// That of `krb5.conf`, if it has one.
pub fn default_realm() -> Result<Option<String>, Error> {
    with_krb5(|library, context| {
        let mut realm = null_mut();
        // SAFETY: the context is live. On success `realm` is a C string, which is freed once.
        unsafe {
            if (library.get_default_realm)(context, &mut realm) != 0 {
                return None;
            }
            let text = CStr::from_ptr(realm).to_string_lossy().into_owned();
            (library.free_default_realm)(context, realm);
            Some(text)
        }
    })
}

/// Throws away the tickets in `cache`, if there are any.
pub fn destroy_cache(cache: &[u8]) -> Result<(), Error> {
    let name = c_string(cache)?;
    with_krb5(|library, context| {
        let mut cache = null_mut();
        // SAFETY: the context and the name are live. Destroying a cache also frees its handle.
        unsafe {
            if (library.cc_resolve)(context, name.as_ptr(), &mut cache) == 0 {
                (library.cc_destroy)(context, cache);
            }
        }
    })
}

fn with_krb5<T>(work: impl FnOnce(&Library, Handle) -> T) -> Result<T, Error> {
    let library = library()?;
    let mut context = Owned::null(library, |library, handle| {
        // SAFETY: the handle is a `krb5_context` that the library made, and is not used again.
        unsafe { (library.free_context)(*handle) };
    });
    // SAFETY: the call writes only the handle.
    match unsafe { (library.init_context)(&mut context.handle) } {
        0 => Ok(work(library, context.handle)),
        _ => Err(Error::other("krb5.conf cannot be read, or is malformed")),
    }
}
