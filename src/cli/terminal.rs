//! Writes for people: text that cannot act on their terminal, and output that a closed pipe simply ends.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::Result;
pub use crate::analysis::names::{acts, inert};

/// Prints one line on stderr, in one write, so that it does not mix with a program's own output.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("gputap: {}\n", inert(&message.to_string())).as_bytes());
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

/// The path as a word that can be pasted into a shell.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-+,=@:%".contains(letter));
    if plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_are_shown_and_other_text_is_kept() {
        assert_eq!(inert("a\x1b[2J\n\u{9b}\u{202e}b"), r"a\u{1b}[2J\n\u{9b}\u{202e}b");
        assert_eq!(inert(r#"核<"é">\"#), r#"核<"é">\"#);
    }

    #[test]
    fn paths_are_quoted_only_when_a_shell_needs_it() {
        assert_eq!(shell_word(Path::new("out/trace-2")), "out/trace-2");
        assert_eq!(shell_word(Path::new("it's here")), r"'it'\''s here'");
    }
}
