//! Reads and writes safetensors files.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use candle_core::Device;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, View};
use xxhash_rust::xxh3::Xxh3;

use crate::model::{WeightSource, Weights};
use crate::runtime::cores;
use crate::store::durable;

const PIECE_VALUES: usize = 1 << 16;
const WRITE_BYTES: usize = 4 << 20;

impl Weights {
    /// Writes a safetensors file, and returns its checksum. One tensor is copied at a time, and tagging may come between.
    pub fn write(&self, path: &Path) -> Result<String> {
        let (header, mut checksum) = (self.header()?, Xxh3::new());
        durable::replace(path, |file| {
            let mut write = |bytes: &[u8]| {
                cores::give_way();
                checksum.update(bytes);
                file.write_all(bytes)
            };
            write(&(header.len() as u64).to_le_bytes())?;
            write(&header)?;
            Ok(self.0.values().try_for_each(|tensor| tensor.data().chunks(WRITE_BYTES).try_for_each(&mut write))?)
        })?;
        Ok(checksum_text(checksum.digest()))
    }

    fn header(&self) -> Result<Vec<u8>> {
        let mut end = 0;
        let entries = self.0.iter().map(|(name, tensor)| {
            let data_offsets = (end, end + tensor.data_len());
            end = data_offsets.1;
            (name.clone(), TensorInfo { dtype: View::dtype(tensor), shape: tensor.dims().to_vec(), data_offsets })
        });
        let mut header = serde_json::to_vec(&Metadata::new(None, entries.collect())?)?;
        // So that a reader which maps the file finds the values aligned.
        header.resize(header.len().next_multiple_of(8), b' ');
        Ok(header)
    }

    /// A checkpoint from elsewhere, of any type of value. Our own files have a checksum: see [`super::WeightsFile`].
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            anyhow::Ok(Self(candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?.into_iter().collect()))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

fn checksum_text(hash: u64) -> String {
    format!("{hash:016x}")
}

/// A safetensors file whose checksum is right. It stays open, so it can be read even if its version is pruned.
pub struct WeightsFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

impl WeightsFile {
    pub fn open(path: &Path, expected_checksum: &str) -> Result<Self> {
        let open = || {
            let (mut file, mut checksum) = (File::open(path)?, Xxh3::new());
            let mut piece = vec![0; PIECE_VALUES * size_of::<f32>()];
            while let length @ 1.. = file.read(&mut piece)? {
                checksum.update(&piece[..length]);
            }
            ensure!(checksum_text(checksum.digest()) == expected_checksum, "it is damaged: the checksum differs");

            let (header, data_start) = read_header(&mut file)?;
            Ok(Self { path: path.to_owned(), file, header, data_start })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let info = self.header.info(name).with_context(|| format!("the tensor {name} is missing"))?;
        ensure!(info.dtype == Dtype::F32, "the tensor {name} is {}, but should be F32", info.dtype);
        Ok(info)
    }
}

/// A safetensors file's header and where its data starts, if the file is as long as the header says.
pub fn read_header(file: &mut File) -> Result<(Metadata, u64)> {
    let (size, mut prefix) = (file.metadata()?.len(), [0; 8]);
    file.rewind()?;
    file.read_exact(&mut prefix).context("it has no header")?;
    let json = BufReader::new(file.by_ref().take(u64::from_le_bytes(prefix)));
    let header: Metadata = serde_json::from_reader(json).context("its header is wrong")?;
    let data_start = file.stream_position()?;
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
        let (start, end) = self.info(name)?.data_offsets;
        let mut read = || {
            let (mut file, count) = (&self.file, (end - start) / size_of::<f32>());
            let mut buffer = vec![0.0; count.min(PIECE_VALUES)];
            file.seek(SeekFrom::Start(self.data_start + start as u64))?;
            for done in (0..count).step_by(PIECE_VALUES) {
                let piece = &mut buffer[..PIECE_VALUES.min(count - done)];
                file.read_exact(bytemuck::cast_slice_mut(piece))?;
                take(piece);
            }
            anyhow::Ok(())
        };
        read().with_context(|| format!("cannot read {name} from {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;

    use super::*;
    use crate::kernels::testing::random;

    #[test]
    fn a_file_gives_back_tensors_of_several_pieces_even_once_removed() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (path, large) = (folder.path().join("weights"), random(2 * PIECE_VALUES + 6, 1));
        let mut weights = Weights::default();
        weights.insert("large", Tensor::from_vec(large.clone(), (2, PIECE_VALUES + 3), &Device::Cpu)?);
        weights.insert("small", Tensor::new(&[1.5_f32], &Device::Cpu)?);
        let file = WeightsFile::open(&path, &weights.write(&path)?)?;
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
            let checksum = checksum_text(xxhash_rust::xxh3::xxh3_64(bytes));
            let error = WeightsFile::open(&path, &checksum).and_then(|file| file.values("w")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        Ok(())
    }
}
