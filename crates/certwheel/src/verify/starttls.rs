//! What a protocol says before TLS begins, and how it takes its leave.

use std::io;
use std::net::SocketAddr;

use certwheel_core::spec::Starttls;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::door::Stream;
use super::mysql;

const POSTGRES_SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// RFC 4511, 4.14: an extended request with the identifier of StartTLS.
const LDAP_START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
const LDAP_UNBIND: &[u8] = b"\x30\x05\x02\x01\x02\x42\x00";
const BER_SEQUENCE: u8 = 0x30;
const MAX_MESSAGE: usize = 4096;

/// How a server answered the request for TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Upgrade {
    Agreed,
    Declined,
    /// It speaks another protocol.
    Misunderstood,
}

impl Upgrade {
    fn if_agreed(is_agreed: bool) -> Self {
        if is_agreed {
            Self::Agreed
        } else {
            Self::Declined
        }
    }
}

/// Version 1, which every server that takes version 2 also takes.
pub fn proxy_header(ends: Option<(SocketAddr, SocketAddr)>) -> String {
    let Some((own, server)) = ends else {
        return "PROXY UNKNOWN\r\n".into();
    };
    let family: &str = if server.is_ipv4() { "TCP4" } else { "TCP6" };
    format!(
        "PROXY {family} {} {} {} {}\r\n",
        own.ip(),
        server.ip(),
        own.port(),
        server.port()
    )
}

/// The protocol whose server opens with these bytes.
pub fn greeter(heard: &[u8]) -> Option<Starttls> {
    match heard {
        [b'2', b'2', b'0', ..] => Some(Starttls::Smtp),
        [b'*', b' ', ..] => Some(Starttls::Imap),
        [b'+', b'O', b'K', ..] => Some(Starttls::Pop3),
        [_, _, 0, 0, mysql::GREETING | mysql::ERROR, ..] => Some(Starttls::Mysql),
        [BER_SEQUENCE, ..] => Some(Starttls::Ldap),
        _ => None,
    }
}

pub async fn upgrade(stream: &mut impl Stream, protocol: Starttls) -> io::Result<Upgrade> {
    // A server says nothing after it has agreed, so the buffer takes nothing from the handshake.
    let stream = &mut BufReader::new(stream);
    match protocol {
        Starttls::Postgres => postgres(stream).await,
        Starttls::Mysql => mysql::upgrade(stream).await,
        Starttls::Smtp => smtp(stream).await,
        Starttls::Imap => imap(stream).await,
        Starttls::Pop3 => pop3(stream).await,
        Starttls::Ldap => ldap(stream).await,
    }
}

/// Servers count a client that just hangs up as an error, and some come to block it.
pub async fn take_leave(stream: &mut impl Stream, protocol: Starttls) -> io::Result<()> {
    match protocol {
        Starttls::Postgres => Ok(()),
        Starttls::Mysql => mysql::take_leave(stream).await,
        Starttls::Smtp | Starttls::Pop3 => stream.write_all(b"QUIT\r\n").await,
        Starttls::Imap => stream.write_all(b"b LOGOUT\r\n").await,
        Starttls::Ldap => stream.write_all(LDAP_UNBIND).await,
    }
}

async fn postgres(stream: &mut impl Stream) -> io::Result<Upgrade> {
    stream.write_all(&POSTGRES_SSL_REQUEST).await?;
    Ok(match stream.read_u8().await? {
        b'S' => Upgrade::Agreed,
        b'N' => Upgrade::Declined,
        _ => Upgrade::Misunderstood,
    })
}

async fn smtp(stream: &mut BufReader<impl Stream>) -> io::Result<Upgrade> {
    if !smtp_reply(stream).await?.starts_with(b"220") {
        return Ok(Upgrade::Misunderstood);
    }
    stream.write_all(b"EHLO certwheel.invalid\r\n").await?;
    smtp_reply(stream).await?;
    stream.write_all(b"STARTTLS\r\n").await?;
    let reply: Vec<u8> = smtp_reply(stream).await?;
    Ok(Upgrade::if_agreed(reply.starts_with(b"220")))
}

/// Its last line. The others have a hyphen after the code.
async fn smtp_reply(stream: &mut BufReader<impl Stream>) -> io::Result<Vec<u8>> {
    loop {
        let line: Vec<u8> = line(stream).await?;
        if line.get(3) != Some(&b'-') {
            return Ok(line);
        }
    }
}

async fn imap(stream: &mut BufReader<impl Stream>) -> io::Result<Upgrade> {
    if !line(stream).await?.starts_with(b"* ") {
        return Ok(Upgrade::Misunderstood);
    }
    stream.write_all(b"a STARTTLS\r\n").await?;
    loop {
        if let Some(status) = line(stream).await?.strip_prefix(b"a ") {
            return Ok(Upgrade::if_agreed(status.starts_with(b"OK")));
        }
    }
}

async fn pop3(stream: &mut BufReader<impl Stream>) -> io::Result<Upgrade> {
    if !line(stream).await?.starts_with(b"+OK") {
        return Ok(Upgrade::Misunderstood);
    }
    stream.write_all(b"STLS\r\n").await?;
    Ok(Upgrade::if_agreed(line(stream).await?.starts_with(b"+OK")))
}

async fn line(stream: &mut BufReader<impl Stream>) -> io::Result<Vec<u8>> {
    let mut line: Vec<u8> = Vec::new();
    let mut limited = stream.take(MAX_MESSAGE as u64);
    match limited.read_until(b'\n', &mut line).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line),
    }
}

async fn ldap(stream: &mut impl Stream) -> io::Result<Upgrade> {
    const EXTENDED_RESPONSE: u8 = 0x78;
    const SUCCESS: [u8; 3] = [0x0a, 1, 0];

    stream.write_all(LDAP_START_TLS).await?;
    if stream.read_u8().await? != BER_SEQUENCE {
        return Ok(Upgrade::Misunderstood);
    }
    let length: usize = ber_length(stream).await?;
    if length > MAX_MESSAGE {
        return Ok(Upgrade::Misunderstood);
    }
    let mut message: Vec<u8> = vec![0; length];
    stream.read_exact(&mut message).await?;
    // The message's number comes first.
    let Some(mut response) = message.strip_prefix(&[0x02, 1, 1, EXTENDED_RESPONSE]) else {
        return Ok(Upgrade::Misunderstood);
    };
    ber_length(&mut response).await?;
    Ok(Upgrade::if_agreed(response.starts_with(&SUCCESS)))
}

/// Active Directory uses the long form even for short lengths, which a DER parser refuses.
async fn ber_length(input: &mut (impl tokio::io::AsyncRead + Unpin)) -> io::Result<usize> {
    let first: u8 = input.read_u8().await?;
    if first < 0x80 {
        return Ok(first.into());
    }
    let mut length: usize = 0;
    for _ in 0..first & 0x7f {
        let byte: u8 = input.read_u8().await?;
        length = length.saturating_mul(256).saturating_add(byte.into());
    }
    Ok(length)
}
