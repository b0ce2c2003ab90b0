"""Workloads files, as people and spreadsheets save them."""

import pytest

from emll_tvm.spec.workloads import Workload
from emll_tvm.spec.workloads_file import read_workloads

LAYERS = [Workload("q8p", 23, 1536, 320, 1), Workload("f32", 64, 16000, 128, 4)]
HEADER = "type,m,n,k,threads\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        file = tmp_path / "layers.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_workloads(file)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "q8p,23,1536,320,1\nf32,64,16000,128,4\nq8p,23,1536,320,\n",
        "\ufeffType;M;N;K;Threads\r\nQ8P;23;1.536;320;1\r\n;;;;\r\n\r\nF32;64,0;16 000;128;4\r\n",
        "k\tn\tm\ttype\tthreads\r320\t1536\t23\tq8p\r128\t16000\t64.0\tf32\t4",
        'Layers; of "my" model,,\n\n,name, type , m,n,k,threads\n'
        ',"fc, first", q8p ,2.3E+01,"1,536",320\n# a note\n,,f32,64.00, "16,000",128,4.0,,\n',
        b"note,type,m,n,k,threads\nGr\xf6\xdfe,q8p,23,1536,320,1\n,f32,64,16000,128,4\n",
        "type;m;n;k;threads\nq8p;23;1\xa0536;320\nf32;64;16\xa0000;128;4".encode("cp1252"),
        "type\tm\tn\tk\tthreads\r\nq8p\t23\t1536\t320\r\nf32\t64\t16000\t128\t4".encode("utf-16"),
        f"\ufeff{HEADER}q8p,23,1536,320\n\ufeff{HEADER}#f16,1,2,3\nf32,64,16000,128,4",
        'type,m,n,k,threads,note\nq8p,23,1536,320,,"two\nlines"\nf32,64,16000,128,4,7" screen',
    ],
)
def test_any_way_of_saving_gives_the_same_layers(read, text):
    assert read(text) == LAYERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + HEADER + "f32,1,2,3\nf32,1,x,3", "row 5, column n is 'x'"),
        (HEADER + "f64,1,2,3", "row 2, column type is 'f64'; the types are f32, "),
        (HEADER + "f32,1,2", "row 2, column k is empty"),
        (HEADER + "f32,0,2,3", "column m is '0'"),
        (HEADER + "f32,-4,2,3", "column m is '-4'"),
        (HEADER + "f32,1.5,2,3", "column m is '1.5'"),
        (HEADER + "f32,1.024,2,3", "column m is '1.024'"),
        (HEADER + "f32,1.25E+01,2,3", "column m is '1.25E"),
        (HEADER + "f32,1.6E+04,2,3", "may have been rounded"),
        ("type;m;n;k\nf32;16.000;2;3", "write 16 or 16000"),
        ("type,m,n,k\nf32,1,024,2,3", "row 2 has more cells"),
        (HEADER + "f32,1,2,3,257", "column threads is '257'; .* from 1 to 256"),
        (HEADER + "f32,1,100000,100000", "row 2 is too large"),
        (HEADER + "f32,1,2," + "9" * 9000, "column k is '9{40}...'"),
        ("type,m,n,depth\nf32,1,2,3", "no column k"),
        ("type,m,n,k,K\nf32,1,2,3,4", "two columns named k"),
        (HEADER, "no workload"),
        ("", "no row names the columns"),
        (b"PK\x03\x04\0\xff", "is this a CSV file"),
        ('type,m,n,k,note\nf32,1,2,3,"first\nf32,4,5,6,\n', "row 2 opens a quotation mark"),
        (HEADER + "f32,1,2,3\n#REF!,1,2,3", "row 3, column type is '#REF!'"),
        (HEADER + "f32,1,2,3\n#N/A,1,2,3", "row 3, column type is '#N/A'"),
        (HEADER + "f32,1,2,3\n" * 500_000, "at most 4 MiB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=f"layers.csv: .*{message}"):
        read(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"cannot read .*lost\.csv"):
        read_workloads(tmp_path / "lost.csv")
