//! TLS in the protocol of MySQL and MariaDB.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::door::Stream;
use super::starttls::Upgrade;

/// The protocol's version, with which a greeting begins.
pub const GREETING: u8 = 10;
const OK: u8 = 0x00;
const SWITCH_AUTHENTICATION: u8 = 0xfe;
pub const ERROR: u8 = 0xff;
const QUIT: u8 = 0x01;

const CLIENT_LONG_PASSWORD: u32 = 1;
const CLIENT_PROTOCOL_41: u32 = 1 << 9;
const CLIENT_SSL: u32 = 1 << 11;
const CLIENT_SECURE_CONNECTION: u32 = 1 << 15;
const CLIENT_PLUGIN_AUTH: u32 = 1 << 19;
const UTF8: u8 = 33;
const MAX_PACKET: u32 = 4096;

pub async fn upgrade(stream: &mut impl Stream) -> io::Result<Upgrade> {
    let Some((0, greeting)) = read_packet(stream).await? else {
        return Ok(Upgrade::Misunderstood);
    };
    match greeting.first() {
        Some(&GREETING) => {}
        Some(&ERROR) => {
            let text = String::from_utf8_lossy(greeting.get(3..).unwrap_or_default());
            return Err(io::Error::other(format!(
                "it turns this client away: {text}"
            )));
        }
        _ => return Ok(Upgrade::Misunderstood),
    }
    // After the server's name come a connection id, eight bytes of challenge and a filler.
    let name_end: Option<usize> = greeting.iter().position(|byte| *byte == 0);
    let Some(&[low, high]) = name_end.and_then(|end| greeting.get(end + 14..end + 16)) else {
        return Ok(Upgrade::Misunderstood);
    };
    if u32::from(u16::from_le_bytes([low, high])) & CLIENT_SSL == 0 {
        return Ok(Upgrade::Declined);
    }
    write_packet(stream, 1, &capabilities()).await?;
    Ok(Upgrade::Agreed)
}

/// A server blocks a host after `max_connect_errors` connections that end before the login, and
/// with it that host's real clients. A login that is denied does not count.
pub async fn take_leave(stream: &mut impl Stream) -> io::Result<()> {
    let user_without_password: &[u8] = b"certwheel\0\0mysql_native_password\0";
    write_packet(
        stream,
        2,
        &[&capabilities(), user_without_password].concat(),
    )
    .await?;
    while let Some((number, reply)) = read_packet(stream).await? {
        match reply.first() {
            Some(&SWITCH_AUTHENTICATION) => {
                write_packet(stream, number.wrapping_add(1), &[]).await?
            }
            Some(&OK) => return write_packet(stream, 0, &[QUIT]).await,
            _ => break,
        }
    }
    Ok(())
}

/// The request for TLS, which is also how a login begins.
fn capabilities() -> Vec<u8> {
    let flags: u32 = CLIENT_LONG_PASSWORD
        | CLIENT_PROTOCOL_41
        | CLIENT_SSL
        | CLIENT_SECURE_CONNECTION
        | CLIENT_PLUGIN_AUTH;
    let reserved: [u8; 23] = [0; 23];
    [
        &flags.to_le_bytes()[..],
        &MAX_PACKET.to_le_bytes(),
        &[UTF8],
        &reserved,
    ]
    .concat()
}

/// With its sequence number. `None` for one that is too long to be part of a login.
async fn read_packet(stream: &mut impl Stream) -> io::Result<Option<(u8, Vec<u8>)>> {
    let [low, middle, high, number] = stream.read_u32().await?.to_be_bytes();
    let length: u32 = u32::from_le_bytes([low, middle, high, 0]);
    if length > MAX_PACKET {
        return Ok(None);
    }
    let mut payload: Vec<u8> = vec![0; length as usize];
    stream.read_exact(&mut payload).await?;
    Ok(Some((number, payload)))
}

async fn write_packet(stream: &mut impl Stream, number: u8, payload: &[u8]) -> io::Result<()> {
    let [low, middle, high, ..] = payload.len().to_le_bytes();
    let header: [u8; 4] = [low, middle, high, number];
    stream.write_all(&[&header, payload].concat()).await
}
