//! Reads and writes safetensors files.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use half::bf16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, View};

use crate::model::{WeightSource, Weights};
use crate::runtime::cores;
use crate::store::{Digest, Store};

const PIECE_VALUES: usize = 1 << 16;
/// A file starts with its header's length.
const LENGTH_BYTES: u64 = 8;
/// As in the `safetensors` crate.
const MAX_HEADER_BYTES: u64 = 100_000_000;

impl Weights {
    /// A pretrained encoder's file, with any type of value. Our own have a checksum: see [`WeightsFile`].
    pub fn read(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let bytes = fs::read(path).with_context(cannot_read)?;
        let tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu).with_context(cannot_read)?;
        Ok(Self(tensors.into_iter().collect()))
    }

    #[cfg(test)]
    pub fn write(&self, path: &Path) -> Result<String> {
        let encoded = EncodedWeights::new(self)?;
        io::copy(&mut encoded.reader(), &mut File::create(path)?)?;
        Ok(encoded.digest.checksum)
    }
}

/// The content of a safetensors file. It is produced a tensor at a time, and never held whole.
pub struct EncodedWeights {
    /// With its length before it.
    header: Vec<u8>,
    tensors: Vec<Tensor>,
    pub digest: Digest,
}

impl EncodedWeights {
    /// The tensors must not change while this is in use.
    pub fn new(weights: &Weights) -> Result<Self> {
        let tensors = weights.0.values().cloned().collect();
        let mut encoded = Self { header: encode_header(weights)?, tensors, digest: Digest::default() };
        encoded.digest = Digest::of(encoded.reader())?;
        Ok(encoded)
    }

    pub fn reader(&self) -> impl Read + Clone + Send {
        TensorReader { current: Cursor::new(Cow::Borrowed(&self.header)), remaining: self.tensors.iter() }
    }
}

fn encode_header(weights: &Weights) -> Result<Vec<u8>> {
    let (mut entries, mut start) = (Vec::new(), 0);
    for (name, tensor) in &weights.0 {
        let end = start + tensor.data_len();
        let info = TensorInfo { dtype: View::dtype(tensor), shape: tensor.dims().to_vec(), data_offsets: (start, end) };
        entries.push((name.clone(), info));
        start = end;
    }
    let mut json = serde_json::to_vec(&Metadata::new(None, entries)?)?;
    // So that a reader which maps the file finds the values aligned.
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

#[derive(Clone)]
struct TensorReader<'a> {
    current: Cursor<Cow<'a, [u8]>>,
    remaining: slice::Iter<'a, Tensor>,
}

impl Read for TensorReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        cores::give_way();
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(tensor) = self.remaining.next() else { return Ok(0) };
            // Freed first, so that only one tensor's copy is held.
            self.current = Cursor::default();
            self.current = Cursor::new(View::data(tensor));
        }
        self.current.read(buffer)
    }
}

/// A safetensors file whose checksum is right. It stays open, so it can be read even if its version is pruned.
pub struct WeightsFile {
    /// For messages.
    place: String,
    file: Arc<File>,
    header: Metadata,
    data_start: u64,
}

impl WeightsFile {
    pub fn open(store: &Store, key: &str, checksum: &str) -> Result<Self> {
        let place = store.place(key);
        let file = store.open_checked(key, checksum)?;
        let (header, data_start) = read_header(&file).with_context(|| format!("cannot read {place}"))?;
        Ok(Self { place, file, header, data_start })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let info = self.header.info(name).with_context(|| format!("the tensor {name} is missing"))?;
        ensure!(
            matches!(info.dtype, Dtype::F32 | Dtype::BF16),
            "the tensor {name} is {}, but should be F32",
            info.dtype
        );
        Ok(info)
    }
}

/// A safetensors file's header and where its data starts, if the file is as long as the header says.
pub fn read_header(file: &File) -> Result<(Metadata, u64)> {
    let size = file.metadata()?.len();
    let mut length = [0; LENGTH_BYTES as usize];
    file.read_exact_at(&mut length, 0).context("it has no header")?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= size.min(MAX_HEADER_BYTES), "its header is wrong");

    let mut json = vec![0; length as usize];
    file.read_exact_at(&mut json, LENGTH_BYTES).context("its header is wrong")?;
    let header: Metadata = serde_json::from_slice(&json).context("its header is wrong")?;
    let data_start = LENGTH_BYTES + length;
    ensure!(size.checked_sub(data_start) == Some(header.data_len() as u64), "its header does not fit its size");
    Ok((header, data_start))
}

impl WeightSource for WeightsFile {
    fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    fn dimensions(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.info(name)?.shape)
    }

    fn in_pieces(&self, name: &str, take: &mut dyn FnMut(&[f32])) -> Result<()> {
        let info = self.info(name)?;
        let (start, end) = info.data_offsets;
        let width = info.dtype.bitsize() / 8;
        let count = (end - start) / width;
        let mut buffer = vec![0.0; count.min(PIECE_VALUES)];
        let mut halves = vec![0_u16; if info.dtype == Dtype::BF16 { buffer.len() } else { 0 }];
        for done in (0..count).step_by(PIECE_VALUES) {
            let piece = &mut buffer[..PIECE_VALUES.min(count - done)];
            let read = |bytes: &mut [u8]| {
                let outcome = self.file.read_exact_at(bytes, self.data_start + (start + done * width) as u64);
                outcome.with_context(|| format!("cannot read {name} from {}", self.place))
            };
            if info.dtype == Dtype::BF16 {
                let halves = &mut halves[..piece.len()];
                read(bytemuck::cast_slice_mut(halves))?;
                halves.reinterpret_cast::<bf16>().convert_to_f32_slice(piece);
            } else {
                read(bytemuck::cast_slice_mut(piece))?;
            }
            take(piece);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::random;

    #[test]
    fn a_file_gives_back_tensors_of_several_pieces_even_once_removed() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (path, large) = (folder.path().join("weights"), random(2 * PIECE_VALUES + 6, 1));
        let mut weights = Weights::default();
        weights.insert("large", Tensor::from_vec(large.clone(), (2, PIECE_VALUES + 3), &Device::Cpu)?);
        weights.insert("small", Tensor::new(&[1.5_f32], &Device::Cpu)?);
        let file = WeightsFile::open(&Store::folder(folder.path()), "weights", &weights.write(&path)?)?;
        assert!(fs::read(&path)? == safetensors::serialize(&weights.0, None)?, "the crate writes other bytes");
        fs::remove_file(&path)?;
        assert_eq!((file.values("small")?, file.dimensions("large")?), (vec![1.5], &[2, PIECE_VALUES + 3][..]));
        assert_eq!(file.whole()?.values("large")?, large);
        Ok(())
    }

    #[test]
    fn a_wrong_file_with_a_right_checksum_is_refused_with_the_cause() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights");
        Weights([("w".into(), Tensor::new(&[7_u32], &Device::Cpu)?)].into()).write(&path)?;
        let whole = fs::read(&path)?;
        let cases = [
            (&whole[..], "should be F32"),
            (&whole[..whole.len() - 1], "does not fit its size"),
            (&[0xff; 20], "header is wrong"),
            (&[], "no header"),
        ];
        for (bytes, cause) in cases {
            fs::write(&path, bytes)?;
            let checksum = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes));
            let file = WeightsFile::open(&Store::folder(folder.path()), "weights", &checksum);
            let error = file.and_then(|file| file.values("w")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        Ok(())
    }
}
