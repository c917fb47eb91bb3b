//! The schema, and a file that takes it row by row. `docs/exports.md` says what each column means.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

const ROWS_PER_GROUP: usize = 1 << 17;

/// The type of a column's values.
trait Cell: Sized {
    const PHYSICAL: &str;
    const LOGICAL: &str = "";
    type Parquet: parquet::data_type::DataType<T = Self>;
}

impl Cell for bool {
    const PHYSICAL: &str = "BOOLEAN";
    type Parquet = BoolType;
}

impl Cell for i32 {
    const PHYSICAL: &str = "INT32";
    type Parquet = Int32Type;
}

impl Cell for i64 {
    const PHYSICAL: &str = "INT64";
    type Parquet = Int64Type;
}

impl Cell for ByteArray {
    const PHYSICAL: &str = "BINARY";
    const LOGICAL: &str = "(STRING)";
    type Parquet = ByteArrayType;
}

#[derive(Default)]
struct Column<T> {
    values: Vec<T>,
    /// For each row, 1 if it has a value.
    present: Vec<i16>,
}

impl<T: Cell> Column<T> {
    fn push(&mut self, value: Option<T>) {
        self.present.push(value.is_some().into());
        self.values.extend(value);
    }

    fn drain_into(&mut self, mut writer: SerializedColumnWriter) -> Result<()> {
        writer.typed::<T::Parquet>().write_batch(&self.values, Some(&self.present), None)?;
        self.values.clear();
        self.present.clear();
        writer.close()
    }
}

macro_rules! schema {
    ($($name:ident: $type:ty,)*) => {
        #[derive(Clone, Default)]
        pub struct Row { $(pub $name: Option<$type>,)* }

        #[derive(Default)]
        struct Columns { $($name: Column<$type>,)* }

        impl Columns {
            fn schema() -> String {
                let columns = [$(format!("OPTIONAL {} {} {};", <$type>::PHYSICAL, stringify!($name), <$type>::LOGICAL),)*];
                format!("message event {{ {} }}", columns.concat())
            }

            fn push(&mut self, row: Row) {
                $(self.$name.push(row.$name);)*
            }

            fn drain_into(&mut self, file: &mut SerializedFileWriter<Vec<u8>>) -> Result<()> {
                let mut group = file.next_row_group()?;
                $(group.next_column()?.map(|writer| self.$name.drain_into(writer)).transpose()?;)*
                group.close().map(drop)
            }
        }
    };
}

// Columns are only ever added. None is unsigned or a timestamp in nanoseconds, which Spark does not read as it should.
schema! {
    process: ByteArray,
    run_id: ByteArray,
    host: ByteArray,
    pid: i64,
    rank: i64,
    simulated: bool,
    kind: ByteArray,
    class: ByteArray,
    name: ByteArray,
    start_ns: i64,
    duration_ns: i64,
    thread: i64,
    device: i32,
    device_name: ByteArray,
    device_uuid: ByteArray,
    stream: i64,
    correlation: i64,
    call_start_ns: i64,
    status: i32,
    captured: bool,
    kernel: ByteArray,
    grid_x: i64,
    grid_y: i64,
    grid_z: i64,
    block_x: i64,
    block_y: i64,
    block_z: i64,
    shared_bytes: i64,
    bytes: i64,
    direction: ByteArray,
    pageable: bool,
    address: i64,
    allocated_bytes: i64,
    reserved_bytes: i64,
    dropped: i64,
    collective: ByteArray,
    communicator: ByteArray,
    communicator_size: i64,
    sequence: i64,
    elements: i64,
    data_type: ByteArray,
    reduction: ByteArray,
    peer: i64,
}

pub struct Table<W> {
    out: W,
    /// It wants a writer that other threads can have, so it gets a buffer that we empty after each group of rows.
    file: SerializedFileWriter<Vec<u8>>,
    columns: Columns,
    rows: usize,
}

impl<W: Write> Table<W> {
    pub fn new(out: W, simulated: bool) -> io::Result<Self> {
        let note = |key: &str, value: &str| KeyValue::new(key.into(), value.to_owned());
        let notes =
            vec![note("gputap.version", env!("CARGO_PKG_VERSION")), note("gputap.simulated", &simulated.to_string())];
        let properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(notes));
        let schema = parse_message_type(&Columns::schema())?;
        let file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
        Ok(Self { out, file, columns: Columns::default(), rows: 0 })
    }

    pub fn push(&mut self, row: Row) -> io::Result<()> {
        if self.rows == ROWS_PER_GROUP {
            self.end_group()?;
        }
        self.columns.push(row);
        self.rows += 1;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.end_group()?;
        self.file.finish()?;
        self.out.write_all(self.file.inner())
    }

    fn end_group(&mut self) -> io::Result<()> {
        self.rows = 0;
        self.columns.drain_into(&mut self.file)?;
        self.out.write_all(&std::mem::take(self.file.inner_mut()))
    }
}
