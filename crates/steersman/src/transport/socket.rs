use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::{
    io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

const BUFFER: usize = 120 << 10;
/// A read of this much shows that a long reply is streaming in.
const STREAMING: usize = 4 << 10;
const PAUSE: Duration = Duration::from_millis(1);

/// A connection to the server. One for big lists is read in few, large pieces.
///
/// TLS asks for 4 KiB at a time, and a reader that keeps up with the server is woken for each record
/// that it sends. Those system calls and switches would be a third of the cost of a list.
pub(super) struct Socket {
    stream: BufReader<TcpStream>,
    pause: Option<Pin<Box<Sleep>>>,
    bulk: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, bulk: bool) -> Self {
        // Reads pass a buffer that is smaller than they are.
        Self { stream: BufReader::with_capacity(if bulk { BUFFER } else { 1 }, stream), pause: None, bulk }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, pause, bulk } = self.get_mut();
        if *bulk && stream.buffer().is_empty() {
            if let Some(pause) = pause {
                ready!(pause.as_mut().poll(cx));
            }
            let read = ready!(Pin::new(&mut *stream).poll_fill_buf(cx))?.len();
            // The socket has been emptied, so let it fill for a moment.
            *pause = (STREAMING..BUFFER).contains(&read).then(|| Box::pin(sleep(PAUSE)));
        }
        Pin::new(stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        self.stream.get_ref().connected()
    }
}
