# Installs what `cargo build --release` builds. See docs/install.md.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
CMAKEDIR ?= $(LIBDIR)/cmake/s2alloc

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
INSTALL ?= install
LDCONFIG ?= ldconfig
LLVM_CONFIG ?= llvm-config-19
NM ?= nm
OBJCOPY ?= objcopy

# Paths travel in the environment, where no character is special.
export PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR PKGCONFIGDIR CMAKEDIR DESTDIR
export CARGO CARGO_TARGET_DIR INSTALL LDCONFIG LLVM_CONFIG AR CC NM OBJCOPY RUNNER

.PHONY: all compiler deb install uninstall

all:
	$(CARGO) build --release --locked

# The plugin of `s2alloc cc`, which alone needs LLVM. See docs/compiler.md.
compiler:
	@packaging/compiler-needs
	$(CARGO) build --release --locked
	$(CARGO) build --release --locked --manifest-path compiler/Cargo.toml

# A Debian package, in $(CARGO_TARGET_DIR)/deb. It needs micromamba, to fetch the oldest glibc.
deb:
	packaging/deb

install uninstall:
	packaging/install $@
