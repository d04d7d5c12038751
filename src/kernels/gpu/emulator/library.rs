//! Compiles the kernels' source with `cc`, under `emulator.c`, and loads the result.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use candle_core::DType;
use regex::Regex;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/kernels/gpu");
const RTLD_NOW: c_int = 2;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// As in `emulator.c`.
#[repr(C)]
pub struct Buffer {
    pub start: usize,
    pub end: usize,
    pub is_writable: bool,
}

type Emulate = unsafe extern "C" fn(*mut c_void, *const u64, *const Buffer, u32, u32, u32, u32) -> *const c_char;

/// Its state is static, so it runs one kernel at a time.
pub struct Library {
    handle: usize,
    /// Each kernel's parameters' types.
    pub signatures: BTreeMap<String, Vec<String>>,
}

impl Library {
    pub fn compile(dtype: DType) -> Result<Self> {
        let signatures = signatures()?;
        let mut source = String::new();
        for file in ["emulator/emulator.c", "source/kernels.cu", "emulator/faulty.cu"] {
            writeln!(source, "#include \"{file}\"")?;
        }
        // Each kernel gets a caller that reads its arguments as the driver does.
        for (kernel, types) in &signatures {
            let arguments: Vec<_> = (0..).zip(types).map(|(at, r#type)| format!("*({type}*)(words + {at})")).collect();
            writeln!(source, "void call_{kernel}(const uint64_t* words) {{ {kernel}({}); }}", arguments.join(", "))?;
        }
        let folder = tempfile::tempdir()?;
        let (main, library) = (folder.path().join("main.c"), folder.path().join("kernels.so"));
        fs::write(&main, source)?;
        let output = Command::new("cc")
            .args(["-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-I", FOLDER])
            .arg(format!("-DHALF={}", u8::from(dtype == DType::BF16)))
            // An index past the end of a local or a shared array traps.
            .args(["-fsanitize=bounds", "-fsanitize-undefined-trap-on-error"])
            // These would refuse a jump to another stack.
            .args(["-U_FORTIFY_SOURCE", "-fno-stack-protector"])
            .args([&main, Path::new("-lm"), Path::new("-o"), &library])
            .output()
            .context("the C compiler, cc, did not start")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let path = CString::new(library.into_os_string().into_encoded_bytes())?;
        // SAFETY: the library runs nothing as it is loaded.
        let handle = unsafe { dlopen(path.as_ptr(), RTLD_NOW) };
        ensure!(!handle.is_null(), "{path:?} cannot be loaded");
        Ok(Self { handle: handle as usize, signatures })
    }

    fn symbol(&self, name: &str) -> Result<*mut c_void> {
        // SAFETY: the library is never closed.
        let symbol = unsafe { dlsym(self.handle as *mut _, CString::new(name)?.as_ptr()) };
        ensure!(!symbol.is_null(), "the library has no {name}");
        Ok(symbol)
    }

    /// # Safety
    /// There must be a word for each of the kernel's parameters, and `buffers` must be the caller's to lend.
    pub unsafe fn run(
        &mut self,
        kernel: &str,
        [x, y, threads]: [u32; 3],
        words: &[u64],
        buffers: &[Buffer],
    ) -> Result<()> {
        let call = self.symbol(&format!("call_{kernel}"))?;
        // SAFETY: that is the signature of `emulate`. It keeps kernels within the buffers, and returns a literal.
        unsafe {
            let emulate = std::mem::transmute::<*mut c_void, Emulate>(self.symbol("emulate")?);
            let fault = emulate(call, words.as_ptr(), buffers.as_ptr(), buffers.len() as u32, x, y, threads);
            if !fault.is_null() {
                bail!("{kernel}: {}", CStr::from_ptr(fault).to_string_lossy());
            }
        }
        Ok(())
    }
}

fn signatures() -> Result<BTreeMap<String, Vec<String>>> {
    let mut source = fs::read_to_string(format!("{FOLDER}/emulator/faulty.cu"))?;
    for file in fs::read_dir(format!("{FOLDER}/source"))? {
        source += &fs::read_to_string(file?.path())?;
    }
    let mut signatures = BTreeMap::new();
    for found in Regex::new(r"\nKERNEL ([a-z_]+)\(([^)]*)\)")?.captures_iter(&source) {
        let types = found[2].split(',').filter_map(|parameter| parameter.trim().rsplit_once(' '));
        signatures.insert(found[1].to_owned(), types.map(|(r#type, _)| r#type.to_owned()).collect());
    }
    Ok(signatures)
}
