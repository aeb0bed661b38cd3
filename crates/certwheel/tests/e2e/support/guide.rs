//! The commands of a page in `docs/guides`, which are its `sh` blocks.

use super::project;

/// A test fails if it leaves one of the blocks out.
pub struct Guide {
    /// Each with the heading that it stands under.
    blocks: Vec<(String, String)>,
}

impl Guide {
    pub fn open(name: &str) -> Self {
        let page = std::fs::read_to_string(project(&format!("docs/guides/{name}.md"))).unwrap();
        let mut blocks = Vec::new();
        for section in page.split("\n## ") {
            let heading = section.lines().next().unwrap();
            for block in section.split("\n```sh\n").skip(1) {
                let (commands, _) = block.split_once("\n```").unwrap();
                blocks.push((heading.into(), format!("{commands}\n")));
            }
        }
        Self { blocks }
    }

    /// For what a user must put in, or the test's surroundings cannot offer.
    #[track_caller]
    pub fn replace(&mut self, from: &str, to: &str) {
        assert!(
            self.blocks.iter().any(|(_, block)| block.contains(from)),
            "{from:?} is not in the guide"
        );
        for (_, block) in &mut self.blocks {
            *block = block.replace(from, to);
        }
    }

    /// The next block, which must stand under this heading.
    #[track_caller]
    pub fn next(&mut self, heading: &str) -> String {
        let (found, block) = self.blocks.remove(0);
        assert_eq!(found, heading);
        block
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.blocks, [], "these were not run");
        }
    }
}
