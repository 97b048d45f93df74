//! An answer as text.

use lastn::unstable::client::Reply;

/// Each row's values, with commas between them.
pub fn texts(reply: &Reply) -> Vec<String> {
    let text = |row: Vec<Option<&[u8]>>| {
        let typed = reply.page().unwrap().columns.specs.iter().zip(row);
        let texts = typed.map(|(spec, it)| it.map_or("null".into(), |it| spec.data_type.to_literal(it)));
        texts.collect::<Vec<_>>().join(",")
    };
    reply.rows().map(text).collect()
}
