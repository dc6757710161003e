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
NM ?= nm
OBJCOPY ?= objcopy

# Paths travel in the environment, where no character is special.
export PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR PKGCONFIGDIR CMAKEDIR DESTDIR
export CARGO CARGO_TARGET_DIR INSTALL LDCONFIG AR CC NM OBJCOPY RUNNER

.PHONY: all install uninstall

all:
	$(CARGO) build --release --locked

install uninstall:
	packaging/install $@
