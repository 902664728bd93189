//! The shape of `src`: imports point one way at every level, and the pure folders do no I/O.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};

use crate::support::*;

/// A module's names from the crate's root, or a path as it is written.
type Names = Vec<String>;

/// The paths in one file, apart from its tests.
#[derive(Default)]
struct Source {
    used: Vec<Names>,
    /// A folder's `pub use` only offers a name. Whoever takes it imports the file that defines it.
    offered: BTreeMap<String, Names>,
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|it| {
        it.meta.require_list().is_ok_and(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
    })
}

fn leaves(tree: &syn::UseTree, before: &[String]) -> Vec<Names> {
    let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => leaves(&path.tree, &with(&path.ident)),
        syn::UseTree::Group(group) => group.items.iter().flat_map(|item| leaves(item, before)).collect(),
        syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
            vec![with(ident)]
        }
        syn::UseTree::Glob(_) => vec![before.into()],
    }
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_test(&item.attrs) {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if !is_test(&item.attrs) {
            visit::visit_item_impl(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for path in leaves(&item.tree, &[]) {
            match item.vis {
                syn::Visibility::Inherited => self.used.push(path),
                _ => _ = self.offered.insert(path[path.len() - 1].clone(), path),
            }
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Names, Source>);

impl Crate {
    fn of(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let read = |(file, text): (String, String)| {
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&text).unwrap());
            let names = file.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib"].contains(name));
            (names.map(String::from).collect(), source)
        };
        Self(files.into_iter().map(read).collect())
    }

    fn ours() -> Self {
        let root = repository("src");
        let list =
            format!("find {} -name '*.rs' ! -name main.rs ! -name tests.rs -printf '%P\\n'", root.display());
        let files = tool(&list).ok().stdout;
        Self::of(files.lines().map(|file| (file.into(), std::fs::read_to_string(root.join(file)).unwrap())))
    }

    /// The module that defines what a path names. `None` if that is in another crate.
    fn resolve(&self, from: &Names, path: &[String]) -> Option<Names> {
        let mut at = from.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if index == 0 => return None,
                _ => {
                    return self.0[&at]
                        .offered
                        .get(name)
                        .map_or(Some(at.clone()), |path| self.resolve(&at, path));
                }
            }
        }
        Some(at)
    }

    /// In each folder, its files and folders are compared with each other. Its `mod.rs` is one of them.
    fn in_circles(&self) -> BTreeSet<String> {
        let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
        for (from, source) in &self.0 {
            for to in source.used.iter().filter_map(|path| self.resolve(from, path)).filter(|to| to != from) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let member = |names: &Names| [&names[..], &["mod".into()]].concat()[..=shared].join("/");
                imports.entry(member(from)).or_default().insert(member(&to));
            }
        }
        let reaches_itself = |start: &&String| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![*start]);
            while let Some(member) = next.pop() {
                next.extend(imports.get(member).into_iter().flatten().filter(|to| seen.insert(*to)));
            }
            seen.contains(start)
        };
        imports.keys().filter(reaches_itself).cloned().collect()
    }
}

#[test]
fn a_circle_is_found_between_files_between_folders_and_through_an_offered_name() {
    let circles = |files: &[(&str, &str)]| {
        let files =
            [("lib.rs", "")].iter().chain(files).map(|(name, text)| (name.to_string(), text.to_string()));
        Vec::from_iter(Crate::of(files).in_circles()).join(" ")
    };
    let folder = ("a/mod.rs", "pub use self::x::X;");
    assert_eq!(circles(&[folder, ("a/x.rs", "use super::y::Y;"), ("a/y.rs", "")]), "");
    assert_eq!(circles(&[folder, ("a/x.rs", "use super::{y::Y};"), ("a/y.rs", "use super::X;")]), "a/x a/y");
    assert_eq!(
        circles(&[folder, ("a/x.rs", "fn f() { crate::b::g() }"), ("b.rs", "use crate::a::X;")]),
        "a b"
    );
}

#[test]
fn imports_make_no_circle_at_any_level() {
    let ours = Crate::ours();
    assert!(ours.0.len() > 200);
    assert_eq!(ours.in_circles(), BTreeSet::new());
}

#[test]
fn each_top_folder_is_in_the_map_and_imports_only_those_below_it() {
    let page = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let map = page.split("## The folders").nth(1).unwrap().split("\n## ").next().unwrap();
    let order: Vec<_> = map.lines().filter_map(|row| row.strip_prefix("| `")?.split('/').next()).collect();
    let place = |names: &Names| {
        order.iter().position(|it| *it == names[0]).unwrap_or_else(|| panic!("{names:?} is not in the map"))
    };
    let ours = Crate::ours();
    for (from, source) in ours.0.iter().filter(|(names, _)| !names.is_empty()) {
        for to in source.used.iter().filter_map(|path| ours.resolve(from, path)) {
            assert!(place(from) <= place(&to), "{from:?} imports {to:?}");
        }
    }
}

#[test]
fn the_pure_folders_do_no_io() {
    let impure = [
        "std::fs",
        "std::net",
        "std::env",
        "std::process",
        "std::thread",
        "tokio",
        "hyper",
        "rusqlite",
        "tracing",
    ];
    let is_pure =
        |names: &Names| names.first().is_some_and(|top| ["policy", "k8s", "text"].contains(&top.as_str()));
    for (names, source) in Crate::ours().0.iter().filter(|(names, _)| is_pure(names)) {
        for path in source.used.iter().map(|path| path.join("::") + "::") {
            assert!(!impure.iter().any(|it| path.starts_with(&format!("{it}::"))), "{names:?} uses {path}");
        }
    }
}
