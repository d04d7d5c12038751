//! Korean particles, which are written in one with the name before them.

use super::ByteSpan;

const AFTER_ANY: &[&str] = &[
    "의",
    "에",
    "엔",
    "에서",
    "에선",
    "에게",
    "에게서",
    "께",
    "께서",
    "한테",
    "한테서",
    "도",
    "만",
    "까지",
    "부터",
    "조차",
    "마저",
    "보다",
    "처럼",
    "만큼",
    "마다",
    "밖에",
    "뿐",
    "대로",
    "하고",
    "입니다",
    "이다",
    "씨",
    "님",
    "들",
    "같이",
    "더러",
    "인데",
    "이지만",
    "이자",
    "이었던",
    "이었고",
    "이야말로",
];
const AFTER_A_CONSONANT: &[&str] =
    &["은", "이", "을", "과", "으로", "으로서", "으로써", "으로선", "이고", "이며", "이었다", "이에요", "이야"];
const AFTER_A_VOWEL: &[&str] = &[
    "는", "가", "를", "와", "나", "랑", "라고", "라는", "란", "다", "였다", "예요", "라", "라면", "든", "며", "지만",
    "였고", "였던",
];
const AFTER_A_VOWEL_OR_L: &[&str] = &["로", "로서", "로써", "로선"];

/// Joins the syllables of one word, but for a cut wherever only particles follow. A name that itself ends like a
/// particle is cut in the same way in the list and in the text, and so still matches.
pub(super) fn split(syllables: &[(ByteSpan, char)], words: &mut Vec<ByteSpan>) {
    let mut is_cut = vec![false; syllables.len() + 1];
    is_cut[syllables.len()] = true;
    for start in (1..syllables.len()).rev() {
        let stands_here = |particle: &&str| {
            let end = start + particle.chars().count();
            is_cut.get(end) == Some(&true) && particle.chars().eq(syllables[start..end].iter().map(|&(_, c)| c))
        };
        is_cut[start] = particles_after(syllables[start - 1].1).into_iter().flatten().any(stands_here);
    }
    let mut first = 0;
    for end in (1..=syllables.len()).filter(|&end| is_cut[end]) {
        words.push(ByteSpan { start: syllables[first].0.start, end: syllables[end - 1].0.end });
        first = end;
    }
}

fn particles_after(syllable: char) -> [&'static [&'static str]; 3] {
    // Syllables are numbered with their 28 finals innermost: none is 0, and ㄹ is 8.
    match u32::from(syllable).wrapping_sub(u32::from('가')) % 28 {
        0 => [AFTER_ANY, AFTER_A_VOWEL, AFTER_A_VOWEL_OR_L],
        8 => [AFTER_ANY, AFTER_A_CONSONANT, AFTER_A_VOWEL_OR_L],
        _ => [AFTER_ANY, AFTER_A_CONSONANT, &[]],
    }
}
