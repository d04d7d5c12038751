//! The formats that are text. `tests/test_lists.py` has those that other programs must write.

use super::*;
use crate::kb::{ListFile, Row, RowStatus};

/// `file` is a name, and maybe a colon and the type given for it.
fn rows(file: &str, content: &str) -> Result<Vec<String>> {
    let (path, r#type) = file.split_once(':').map_or((file, None), |(path, name)| (path, Some(name.into())));
    let lists = ListFile { path: path.into(), r#type, ..ListFile::default() }.parse(content.to_owned().into())?;
    let show = |row: Row| match (row.ignore_case, row.status) {
        (None, RowStatus::Listed) => [row.surface, row.r#type, row.id].join("|"),
        (case, status) => format!("{}|{}|{}|{case:?}|{status:?}", row.surface, row.r#type, row.id),
    };
    Ok(lists.iter().flat_map(List::rows).map(show).collect())
}

#[test]
fn layouts_give_the_same_rows() {
    let files = [
        "surface\ttype\tid\n\"Q\", Inc.\tORG\t007\nNA\tLOC\n",
        "surface,type,id\r\n\"\"\"Q\"\", Inc.\",ORG,007\r\nNA,LOC,",
        "\"surface\"\t\"type\"\t\"id\"\n\"\"\"Q\"\", Inc.\"\t\"ORG\"\t007\n\"NA\"\t\"LOC\"\t\n",
        "\n;;\nID; Type ;Surface;note;\n007; ORG;\"\"\"Q\"\", Inc.\";\"two\nlines\";\n;;;\n;LOC;NA\n",
        "\u{feff}surface\ttype\tid\n\"Q\", Inc.\tORG\t007\n\u{feff}surface\ttype\tid\nNA\tLOC\t\n",
        "sep=|\n\"Our names, May\nBy,Ana\n\nName|Label|KB ID|why, when\n\"\"\"Q\"\", Inc.\"|ORG|007\nNA|LOC\n",
        "Names\nqid\tlabel\tEntity type\n007\t\"Q\", Inc.\tORG\n\tNA\tLOC\n",
        "{\"pattern\": \"\\\"Q\\\", Inc.\", \"label\": \"ORG\", \"id\": \"007\"}\n\n{\"Name\": \"NA\", \"type\": \"LOC\"}",
    ];
    for file in files {
        assert_eq!(rows("names", file).unwrap(), ["\"Q\", Inc.|ORG|007", "NA|LOC|"], "{file:?}");
    }
}

#[test]
fn names_alone_take_the_type_that_is_given() {
    let files = [
        ("names.txt:PER", "Bull, Ole\n\n  007\nText\n"),
        ("names.txt:PER", "Name\nBull, Ole\n007\nText\n"),
        ("names.txt:PER", "Our people\n\nname\nBull, Ole\n007\nText\n"),
        ("names:PER", r#"[ { "name": "Bull, Ole"}, {"name": "007"}, {"name": "Text"}]"#),
        ("names.csv:PER", "\"Bull, Ole\"\n007\nText\n"),
        ("names.csv:PER", "Our people\n\nname\n\"Bull, Ole\"\n007\nText\n"),
        ("names.txt:PER", "name\ttype\nBull, Ole\t\n007\tPER\nText\n"),
        ("names.json:PER", r#"[{"name": "Bull, Ole"}, {"name": "007"}, {"name": "Text", "type": null}]"#),
    ];
    for (file, content) in files {
        assert_eq!(rows(file, content).unwrap(), ["Bull, Ole|PER|", "007|PER|", "Text|PER|"], "{content:?}");
    }
}

#[test]
fn aliases_share_their_rows_rules() {
    let expected = ["Oslo|LOC|1|Some(true)|Pinned", "Tiger, City|LOC|1|Some(true)|Pinned", "May|||None|Blocked"];
    let files = [
        "name;type;id;aliases;case;pinned;blocked\nOslo;LOC;1;Tiger, City | Oslo|;ignore;x;\nMay;;;;;no;TRUE\n",
        "name\ttype\tid\tsynonyms\tCase sensitive\tpinned\tblocked\nOslo\tLOC\t1\t[\"Tiger, City\"]\t0\t1\nMay\t\t\t\t\t\ty",
        r#"{"surface": "Oslo", "type": "LOC", "id": 1, "aliases": ["Tiger, City"], "ignore_case": true, "pinned": true}
           {"surface": "May", "blocked": true}"#,
    ];
    for file in files {
        assert_eq!(rows("names", file).unwrap(), expected, "{file:?}");
        assert_eq!(rows("names:ORG", file).unwrap(), expected, "{file:?}");
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let cases = [
        ("", "line 1: the file is empty"),
        ("\nBergen\n", "line 2: expected a header"),
        ("\nBergen\tLOC\n", "line 2 has the columns [\"Bergen\", \"LOC\"]"),
        ("surface,type,Type\n", "line 1: both `type` and `Type` could be the column `type`"),
        ("Title\nname,text,label\n", "line 2: both `name` and `text` could be the column `surface`"),
        ("Bergen,LOC\nsurface,type\nBodø,LOC\n", "line 1: this looks like a name"),
        ("surface\ttype\nBergen\tLOC\n\n\nBodø LOC\n", "line 5: \"Bodø LOC\" has no type"),
        ("surface,type,note\nBergen,LOC,\"a\nb\"\n\u{200b},LOC\n", "line 4: the surface is empty"),
        ("surface,type\nParis, Texas,LOC\n", "line 2: the row has 3 cells, but the header has 2; put quotes"),
        ("surface,type\n\"Bergen,LOC\nBodø\",LOC\n", "line 2: a quote is not closed"),
        ("surface,type\n\"Ole\" Bull,PER\n", "line 2: quotes must enclose a whole cell"),
        ("surface,type\nBergen, \"LOC\"\n", "line 2: quotes must enclose a whole cell"),
        ("surface,type,note\nBergen,LOC,\"wet\nBodø,LOC,cold\n", "line 2: a quote is not closed"),
        ("name;type;aliases\nNew York;LOC;NYC, Gotham\n", "line 2: `aliases` is \"NYC, Gotham\", which could be"),
        ("name,type,pinned\nBergen,LOC,maybe\n", "line 2: `pinned`: \"maybe\" is neither true nor false"),
        ("name,type,pinned,blocked\nBergen,LOC,1,1\n", "line 2: the row is both pinned and blocked"),
        ("name,type\nBergen,LOC\nType,Name\nLOC,Bodø\n", "line 3: the header comes again"),
        ("name,type,case\nBergen,LOC,true\n", "line 2: `case` is \"true\""),
        ("{\"label\": \"LOC\", \"pattern\": [{\"POS\": \"PROPN\"}]}", "line 1: POS needs a tagger"),
        ("{\"name\": \"Bergen\", \"type\": \"LOC\"}\n{\"name\": ", "line 2: not valid JSON"),
    ];
    for (file, expected) in cases {
        let error = rows("names", file).unwrap_err().to_string();
        assert!(error.starts_with(&format!("names, {expected}")), "{error}");
    }
    for (file, content, expected) in [
        ("a:PER", "Ada\nBergen\tLOC\n", "a, line 2: it has a tab"),
        ("a:PER", "\n", "a, line 1: the file is empty"),
        ("a:PER", "Ada\rBo\r\n", "a, line 1: the surface holds a carriage return"),
        ("a:PER", "Ada\nName\nBo\n", "a, line 2: \"Name\" could be a name, or a header"),
        ("a.csv:PER", "Ada\nCy\nName\nBo\n", "a.csv, line 3: \"Name\" could be a name, or a header"),
    ] {
        let error = rows(file, content).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
