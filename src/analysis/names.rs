//! Shortens names to fit a line, keeping the parts that tell one kernel from another.

const WIDTH: usize = 72;

/// The text with every character escaped that could move the cursor, hide text or reorder it.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if acts(letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

pub fn acts(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// The text, safe to print, and cut in the middle if it is too long.
pub fn fitted(text: &str, width: usize) -> String {
    let letters: Vec<char> = inert(text).chars().collect();
    match letters.len() {
        0 => "(unnamed)".into(),
        length if length <= width => letters.into_iter().collect(),
        length => {
            let tail = width / 3;
            letters[..width - tail - 1].iter().chain(&['…']).chain(&letters[length - tail..]).collect()
        }
    }
}

pub fn range(name: &str) -> String {
    fitted(name, WIDTH)
}

/// Gives up, until it fits: the return type and parameters, then namespaces, then the deepest template arguments.
pub fn kernel(name: &str) -> String {
    let fits = |text: &str| text.chars().count() <= WIDTH;
    let name = name.strip_prefix("void ").unwrap_or(name);
    if fits(name) {
        return fitted(name, WIDTH);
    }
    let name = name.replace("(anonymous namespace)::", "").replace("::operator()() const", "");
    let qualified = without_parameters(&name);
    if fits(qualified) {
        return fitted(qualified, WIDTH);
    }
    let bare = without_namespaces(qualified);
    let mut levels = [usize::MAX, 4, 3, 2].into_iter().map(|depth| to_depth(&bare, depth));
    let mut short = inert(&levels.find(|text| fits(text)).unwrap_or_else(|| to_depth(&bare, 3)));
    // Of several arguments the first say most. A generated name differs from its siblings at its end too.
    if !fits(&short) && short.contains(", ") {
        short = short.chars().take(WIDTH - 1).chain(['…']).collect();
    }
    fitted(&short, WIDTH)
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    for (at, letter) in name.char_indices().rev() {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        if depth == 0 {
            return if letter == '(' && at > 0 { &name[..at] } else { name };
        }
    }
    name
}

fn without_namespaces(name: &str) -> String {
    let mut bare = String::new();
    let mut parts = name.split("::").peekable();
    while let Some(part) = parts.next() {
        let kept = part.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        match parts.peek() {
            None => bare += part,
            // What follows a class or a function, such as a lambda, stays apart from it.
            Some(_) if kept.len() == part.len() => bare.extend([part, "::"]),
            Some(_) => bare += kept,
        }
    }
    bare.replace(" >", ">")
}

/// Replaces whatever is inside more than `kept` pairs of brackets. A lambda's description says nothing, and goes too.
fn to_depth(name: &str, kept: usize) -> String {
    let (mut text, mut depth) = (String::new(), 0usize);
    let mut hidden_from = None;
    for letter in name.chars() {
        if matches!(letter, '>' | ')' | '}') {
            hidden_from = hidden_from.filter(|&from| from != depth);
            depth = depth.saturating_sub(1);
        }
        if hidden_from.is_none() {
            text.push(letter);
        }
        if matches!(letter, '<' | '(' | '{') {
            depth += 1;
            if hidden_from.is_none() && (depth > kept || (letter != '<' && depth > 1 && kept != usize::MAX)) {
                hidden_from = Some(depth);
                text.push('…');
            }
        }
    }
    text.replace("::{…}", "").replace("(…)", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_kernel_keeps_what_tells_it_from_its_siblings() {
        assert_eq!(kernel("gemm(float*, int)"), "gemm(float*, int)");
        let add = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, \
                   std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)";
        assert!(kernel(add).starts_with("vectorized_elementwise_kernel<4, CUDAFunctor_add"), "{}", kernel(add));
    }

    #[test]
    fn any_name_fits_and_is_inert() {
        let mut random = fastrand::Rng::with_seed(2);
        let parts = ["<", ">", "(", ")", "{", "}", "::", "name", "é", "\x1b", "\u{202e}", " ", "void "];
        for length in 0..300 {
            let name: String = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            let short = kernel(&name);
            assert!(short.chars().count() <= WIDTH && inert(&short) == short, "{name:?} became {short:?}");
        }
    }
}
