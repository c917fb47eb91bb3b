//! Part of build.rs: moves each constant in cbindgen's output to just below its typedef, which cbindgen cannot do.

/// A constant belongs to the typedef whose comment names it or its family, as `GPUTAP_WAIT_*` does.
pub fn arrange(header: &str) -> String {
    let mut blocks: Vec<String> = Vec::new();
    for block in header.split("\n\n") {
        let name = declaration(block).strip_prefix("#define ").and_then(|rest| rest.split(' ').next());
        match name.and_then(|name| blocks.iter_mut().find(|typedef| owns(typedef, name))) {
            Some(typedef) => *typedef = format!("{typedef}\n{block}"),
            None => blocks.push(block.into()),
        }
    }
    // Every struct has a typedef, so the keyword is noise wherever one is used.
    blocks.join("\n\n").replace("const struct ", "const ").replace(", struct ", ", ").replace("(struct ", "(")
}

fn declaration(block: &str) -> &str {
    block.lines().find(|line| !line.starts_with("//")).unwrap_or_default()
}

fn owns(block: &str, constant: &str) -> bool {
    let comment = block.split("\ntypedef").next().unwrap_or_default();
    let names =
        |quoted: &str| quoted.strip_suffix('*').map_or(quoted == constant, |family| constant.starts_with(family));
    let is_integer = ["typedef int", "typedef uint"].iter().any(|start| declaration(block).starts_with(start));
    is_integer && comment.split('`').skip(1).step_by(2).any(names)
}
