//! The W3C header `traceparent`.

/// The trace and the parent, if the header is well formed and sampled.
pub fn sampled(traceparent: &str) -> Option<(&str, &str)> {
    let is_id = |id: &str, length| {
        id.len() == length
            && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            && id.bytes().any(|byte| byte != b'0')
    };
    let ["00", trace, parent, flags] = traceparent.splitn(4, '-').collect::<Vec<_>>()[..] else { return None };
    let is_sampled = is_id(flags, 2) && u8::from_str_radix(flags, 16).ok()? & 1 == 1;
    (is_sampled && is_id(trace, 32) && is_id(parent, 16)).then_some((trace, parent))
}
