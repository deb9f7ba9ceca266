//! Lets a stand-in for a host's files write only the methods in which it differs.

/// Inside an `impl Files`, passes the named methods on to other files:
/// `forward_files!(|this| this.files => bytes list)`.
#[macro_export]
macro_rules! forward_files {
    (|$this:ident| $files:expr => $($method:ident)+) => {
        $($crate::forward_files!(@$method $this $files);)+
    };
    (@bytes $($to:tt)+) => { $crate::forward_files!(fn bytes() -> Vec<u8>, $($to)+); };
    (@list $($to:tt)+) => { $crate::forward_files!(fn list() -> Vec<String>, $($to)+); };
    (@link $($to:tt)+) => { $crate::forward_files!(fn link() -> String, $($to)+); };
    (@mode $($to:tt)+) => { $crate::forward_files!(fn mode() -> u32, $($to)+); };
    (@set $($to:tt)+) => { $crate::forward_files!(fn set(text: &str) -> (), $($to)+); };
    (@replace $($to:tt)+) => { $crate::forward_files!(fn replace(bytes: &[u8]) -> (), $($to)+); };
    (@remove $($to:tt)+) => { $crate::forward_files!(fn remove() -> (), $($to)+); };
    (@symlink $($to:tt)+) => { $crate::forward_files!(fn symlink(target: &str) -> (), $($to)+); };
    (@exists $this:ident $files:expr) => {
        fn exists(&self, path: &str) -> bool {
            let $this = self;
            $files.exists(path)
        }
    };
    (fn $name:ident($($more:ident: $kind:ty)?) -> $gives:ty, $this:ident $files:expr) => {
        fn $name(&self, path: &str $(, $more: $kind)?) -> std::io::Result<$gives> {
            let $this = self;
            $files.$name(path $(, $more)?)
        }
    };
}
