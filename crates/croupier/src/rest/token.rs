//! `croupier http-token`.

use std::error::Error;
use std::io::{self, Write};

use crate::control::client::Location;
use crate::control_key::ControlKey;

/// Prints the token of the first state directory whose key can be read.
pub fn print(location: &Location) -> Result<(), Box<dyn Error>> {
    let mut problems = Vec::new();
    for directory in location.directories()? {
        match croupier_state::read_control_key(&directory) {
            Ok(key) => {
                return Ok(writeln!(
                    io::stdout(),
                    "{}",
                    ControlKey::new(&key).http_token()
                )?);
            }
            Err(error) => problems.push(error.to_string()),
        }
    }
    Err(problems.join("; ").into())
}
