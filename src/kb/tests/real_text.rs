use super::*;

#[test]
fn a_character_reference_is_its_character() {
    check(
        true,
        &[
            (
                &["Hale & Dunn", "amp", "lt"],
                "«Hale &amp; Dunn» «Hale&nbsp;&#38; Dunn» «Hale &amp;amp; Dunn» &lt;3 «amp» &amp…",
            ),
            (&["Nîmes", "N", "mes", "O'Dea"], "«N&icirc;mes» «N&#xEE;mes» «O&#39;Dea» «O&rsquo;Dea» «O&amp;#146;Dea»"),
            (&["Reye&apos;s syndrome"], "«Reye's syndrome»"),
            (&["Hale", "copyright"], "&quot;«Hale»&quot; &«copyright»; «Hale»&Co;"),
        ],
    );
}

#[test]
fn tags_are_read_as_a_browser_shows_them() {
    check(
        true,
        &[
            (
                &["Ada Quill"],
                "<b>«Ada</b> Quill» «A<i>d</i>a<!-- x --> Quill» «Ada<br/>\nQuill» <td>Ada</td><td>Quill</td>",
            ),
            (&["Ada Quill"], "Ada<br><br>Quill Ada<p>Quill <NAME>«Ada Quill»</NAME>"),
            (&["Ada", "span", "name"], "<span title=\"Ada > x\" class=Ada><name>«Ada»</name></span><img alt='Ada'>"),
            (&["Ada"], "<script>if (a<b) Ada()</script><style>.Ada{}</style><!-- <b>Ada</b> -->«Ada»"),
            (
                &["Ada", "Quill"],
                "<em>Ada</em>m <a>«Ada»</a><a>«Quill»</a> «Ada»<sup>a</sup> <b>«Ada»</b>The «AD<i>A»</i>",
            ),
            (&["Ada", "Quill"], "<«Ada»> x<b and «Ada», y=1>2 <«Ada» «Quill»> <!-- «Ada» <a href=\"«Quill»"),
            (&["A"], "Agilent <«A»> fell"),
        ],
    );
}

#[test]
fn no_piece_of_a_link_is_a_name() {
    check(
        true,
        &[
            (
                &["Lund"],
                "http://lund.example/lund?q=lund&amp;lund#lund «Lund» www.lund.example lund.se/news lund@lund.example",
            ),
            (
                &["Lund"],
                "[«Lund»](https://a.example/Lund_(city))«Lund» https://a.example/Å_Lund, «Lund».https://a.example",
            ),
            (&["Lund", "北京"], "lund.com «Lund».com «Lund»/Malmö https://a.example/x«北京» https://a.example/北京"),
            (
                &["Lund"],
                "lund.co.uk lund.app/lund Bit.ly/Lund a.com:80?q=Lund «Lund»https://a.example «Lund»...a@b.example",
            ),
            (&["Lund.com", "a@b.example"], "«lund.com» «LUND.COM» «a@b.example»."),
        ],
    );
}

#[test]
fn what_only_begins_like_markup_or_a_link_takes_linear_time() {
    for piece in ["éa.co/", "aa.bb.cc_", "<a b='", "<!-- <b>", "<script>", "&amp", "#a_"] {
        assert_finds(&list([["Lund", "T", ""]], false), &format!("«Lund» {}", piece.repeat(100_000)));
    }
}

#[test]
fn contractions_abbreviations_and_numbers_hold_no_name() {
    check(
        false,
        &[
            (&["Won", "Can", "RE", "LL"], "Won't Can’t Won&#39;t «Won»'s «Won»'ll WE'RE WE'LL «RE»"),
            (&["K", "O", "I", "Neill"], "U.K. B&K O'Neill I'm OK'D BRK.K K-pop «K»'s («K») $«K» «K»."),
            (&["U.S.", "AT", "Iran"], "U.S.A. «U.S.» AT&T l'«Iran»"),
            (&["7K", "Zorb 2", "B52"], "2.7K 1,7K «7K» Zorb 2.1 «Zorb 2». «B52»,«7K»"),
        ],
    );
}

#[test]
fn spaces_that_writers_may_leave_out_do_not_count() {
    check(
        false,
        &[
            (&["J. M. Oake", "P.D. Finn"], "«J.M. Oake» «J.M.Oake» «P. D. Finn» J. M.\n\nOake"),
            (
                &["Aix-Vale", "Koblenz"],
                "«Aix-\nVale» «Aix- \r\n  Vale» Aix- Vale Aix-\n\nVale «Kob-\nlenz» «Kob\u{ad}\nlenz»",
            ),
            (&["Lund"], "«Lund»-\nbased"),
        ],
    );
    let kb = list([["Aix-Vale", "T", ""], ["Jo's B&B", "T", ""]], false);
    assert_finds(&kb, "Aix - Vale");
    assert_finds(&kb.ignoring_spacing(true), "«Aix - Vale» «Jo 's B & B»");
}

#[test]
fn a_hashtag_has_a_name_without_its_spaces() {
    let names: &[&str] = &["Tel Aviv", "Aix-Vale", "Tel", "C++"];
    check(false, &[(names, "#«TelAviv» #«Tel_Aviv» #go_«Tel_Aviv»_now #«AixVale» #telaviv #TelAvivians TelAviv #C")]);
    check(true, &[(names, "#«telaviv»#«TEL_AVIV» F#TelAviv")]);
}

#[test]
fn footnote_marks_and_emoji_end_a_word() {
    check(
        false,
        &[
            (&["statin"], "«statin»³˒⁴ «statin»ᵃ «statin»① ²«statin» statin3 ℹ️«statin»ℹ️ 1️⃣«statin»2️⃣"),
            (&["Ca2+", "m²", "m"], "«Ca²+» «m2» «m²» «m<sup>2»</sup>"),
        ],
    );
}

#[test]
fn korean_particles_stay_outside() {
    check(
        false,
        &[
            (&["서울", "대구"], "«서울»은 «대구»에서도 «서울»로 «대구»가 <b>«서울»</b>에 서울대 해운대구 서울가"),
            (&["하와이", "경기도", "도"], "«하와이»는 «경기도»에서 «하와이» 나도"),
            (&["제주"], "«\u{110c}\u{1166}\u{110c}\u{116e}»\u{110b}\u{1166}"),
        ],
    );
}

#[test]
fn syllables_and_loanwords_are_not_cut() {
    check(
        false,
        &[
            (&["ตาก", "มา", "นก", "ลำพูน", "น้ำ"], "ไป«ตาก» ตากะ แมา กันก นก์ «ล\u{e4d}าพูน» «น\u{e4d}\u{e49}า»"),
            (&["タイ", "ペルー"], "«タイ»でタイヤとネクタイ、«タイ»・«ペルー»人 ﾀｲﾔ"),
        ],
    );
}

#[test]
fn what_a_script_leaves_optional_does_not_count() {
    check(
        false,
        &[
            (&["دمشق", "الأردن", "کاشی"], "«دِمَشْق» «دمــشق» «الاردن» «كاشي»"),
            (&["חיפה", "צה״ל", "ג׳נין", "נין"], "«חֵיפָה» «צה\"ל» «ג'נין» ז'נין ב\"«חיפה»\""),
            (&["Πάτρα"], "ΠΑΤΡΑ"),
        ],
    );
    check(true, &[(&["Πάτρα", "ΚΡΗΤΗ", "Λαϊκή"], "«ΠΑΤΡΑ» «πάτρα» Πατρά «Κρήτη» «ΛΑΪΚΗ»")]);
}
