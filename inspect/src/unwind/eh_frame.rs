//! Finds a function's entry in `.eh_frame`, through the sorted index in `.eh_frame_hdr`.

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindSection, Vendor,
};

pub type TableBytes<'a> = EndianSlice<'a, LittleEndian>;

/// A function's entry, and what it takes to read its instructions.
pub struct Function<'a> {
    pub section: EhFrame<TableBytes<'a>>,
    pub bases: BaseAddresses,
    pub entry: FrameDescriptionEntry<TableBytes<'a>>,
}

/// The function that covers `pc`. `segment` gives the start and the bytes of the segment around an address.
pub fn find<'a>(segment: impl Fn(usize) -> Option<(usize, &'a [u8])>, index: usize, pc: usize) -> Option<Function<'a>> {
    let (start, bytes) = segment(index)?;
    let address = search(bytes.get(index - start..)?, index, pc)?;
    // No header tells where the section ends, and its offsets are relative, so its whole segment stands in for it.
    let (start, bytes) = segment(address)?;
    let mut section = EhFrame::new(bytes, LittleEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(Vendor::AArch64);
    }
    let bases = BaseAddresses::default().set_eh_frame(start as u64);
    let entry = section.fde_from_offset(&bases, (address - start).into(), EhFrame::cie_from_offset).ok()?;
    entry.contains(pc as u64).then_some(Function { section, bases, entry })
}

/// The address of the last entry that starts at or before `pc`, by the index whose `bytes` lie at `address`.
#[inline(never)]
fn search(bytes: &[u8], address: usize, pc: usize) -> Option<usize> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(address as u64);
    let index = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
    Some(index.table()?.lookup(pc as u64, &bases).ok()?.direct().ok()? as usize)
}
