//! The HTTP client for the schema registry, and its credentials.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Identity, Method, StatusCode, Url};

use super::RegistryOptions;
use crate::runtime::login::{self, ClientCredentials, Fingerprint, LoginBackoff, Refused, TokenCache};

const NO_ANSWER: &str = "no answer from the schema registry";
/// Long enough for another thread's token and request.
const TURN_TIMEOUT: Duration = Duration::from_secs(20);

/// Shared by all of a process's clients, so that neither more workers nor a restart add to the refused logins.
#[derive(Clone, Default)]
pub struct RegistryLogin(Arc<Mutex<LoginState>>);

#[derive(Default)]
struct LoginState {
    /// The credentials that the registry has last let in, until it refuses them.
    accepted: Option<Fingerprint>,
    /// The same, even after that.
    once_accepted: Option<Fingerprint>,
    backoff: LoginBackoff,
    tokens: TokenCache,
}

pub struct RegistryClient {
    options: RegistryOptions,
    /// With the certificates and the key that it was made from.
    http: Mutex<(Client, Fingerprint)>,
}

impl RegistryClient {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        Ok(Self { options: options.clone(), http: (http_client(options)?, tls_files(options)).into() })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.current_client().request(method, url)
    }

    /// With the credentials. A 401 is an error. It holds back later requests, as does a 403 for new credentials.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let options = &self.options;
        let secrets = [options.password.reveal(), options.token.reveal()];
        if options.username.is_empty() && secrets[1].is_empty() {
            // There is no account to lock.
            return self.unless_refused(request.send().context(NO_ANSWER)?);
        }
        let credentials = Fingerprint::of(&secrets);
        let mut state = options.login.0.try_lock_for(TURN_TIMEOUT).context(NO_ANSWER)?;
        if let Some(reason) = state.backoff.holds_back(credentials) {
            bail!("{reason}");
        }
        let request = self.authorise(request, secrets, &mut state.tokens)?;

        // Credentials that have yet to be accepted are tried by one request at a time.
        let turn = Some(state).filter(|state| state.accepted != Some(credentials));
        let is_trial = turn.is_some();
        let response = request.send().context(NO_ANSWER)?;
        let mut state = turn.unwrap_or_else(|| options.login.0.lock());
        let status = response.status();
        // For credentials that have been let in, a 403 is about one subject's rights.
        let is_refused = status == StatusCode::UNAUTHORIZED
            || (status == StatusCode::FORBIDDEN && is_trial && state.once_accepted != Some(credentials));
        if is_trial && (status.is_success() || status == StatusCode::NOT_FOUND) {
            (state.accepted, state.once_accepted) = (Some(credentials), Some(credentials));
            state.backoff.note_success();
        } else if is_refused && (is_trial || state.accepted.is_some()) {
            // Requests that were on their way together count once.
            state.accepted = None;
            state.tokens.discard();
            state.backoff.note_failure(&self.refusal(&response).into());
        }
        self.unless_refused(response)
    }

    fn authorise(
        &self,
        request: RequestBuilder,
        secrets: [String; 2],
        tokens: &mut TokenCache,
    ) -> Result<RequestBuilder> {
        let RegistryOptions { username, token_url, scope, .. } = &self.options;
        let [secret, token] = secrets;
        if !token.is_empty() {
            ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "registry.token must be printable ASCII");
            return Ok(request.bearer_auth(token));
        }
        if token_url.is_empty() {
            return Ok(request.basic_auth(username, Some(secret)));
        }
        let grant =
            ClientCredentials { token_url: token_url.parse()?, id: username.clone(), secret, scope: scope.clone() };
        let token = tokens.get(Fingerprint::of(&grant.secret), || grant.fetch_token(&self.current_client()))?;
        Ok(request.bearer_auth(token))
    }

    fn unless_refused(&self, response: Response) -> Result<Response> {
        if response.status() == StatusCode::UNAUTHORIZED {
            bail!(self.refusal(&response));
        }
        Ok(response)
    }

    fn refusal(&self, response: &Response) -> Refused {
        let status = response.status();
        let settings = if !self.options.token_url.is_empty() {
            "registry.scope, and that the registry trusts the issuer"
        } else if !self.options.token.reveal().is_empty() {
            "registry.token"
        } else {
            "registry.username and registry.password, or give registry.token"
        };
        Refused(format!("the schema registry answers {status} for {}; check {settings}", response.url()))
    }

    /// A certificate and its key are not replaced at the same moment, so the old pair serves until the new one fits.
    fn current_client(&self) -> Client {
        let (mut http, files) = (self.http.lock(), tls_files(&self.options));
        if http.1 != files
            && let Ok(client) = http_client(&self.options)
        {
            *http = (client, files);
        }
        http.0.clone()
    }
}

/// Whether the settings for logging in fit together.
pub fn validate_login(options: &RegistryOptions) -> Result<()> {
    let (has_user, has_token) = (!options.username.is_empty(), !options.token.reveal().is_empty());
    ensure!(!(has_user && has_token), "give registry.username or registry.token, and not both");
    if options.token_url.is_empty() {
        ensure!(options.scope.is_empty(), "registry.scope needs registry.token_url");
    } else {
        login::parse_http_url("registry.token_url", &options.token_url)?;
        ensure!(
            has_user && !options.password.reveal().is_empty(),
            "registry.token_url needs the client's id as registry.username, and its secret as registry.password"
        );
    }
    ensure!(
        options.certificate_file.is_some() == options.key_file.is_some(),
        "give registry.certificate_file and registry.key_file together"
    );
    Ok(())
}

fn tls_files(options: &RegistryOptions) -> Fingerprint {
    let files = [&options.ca_file, &options.certificate_file, &options.key_file];
    Fingerprint::of(files.map(|file| std::fs::read(file.as_ref()?).ok()))
}

fn http_client(options: &RegistryOptions) -> Result<Client> {
    let certificates = |file: &Path| login::certificates(&std::fs::read(file)?);
    let authorities = match &options.ca_file {
        Some(file) => certificates(file).with_context(|| format!("registry.ca_file: {}", file.display()))?,
        None => Vec::new(),
    };
    let mut client = login::https_client(&authorities)?;
    if let (Some(certificate_file), Some(key_file)) = (&options.certificate_file, &options.key_file) {
        let chain = certificates(certificate_file).context("registry.certificate_file")?;
        let key = std::fs::read(key_file).map_err(Into::into).and_then(|pem| login::private_key(&pem, ""));
        let key = key.context("registry.key_file")?;
        ensure!(
            chain[0].public_key()?.public_eq(&key),
            "registry.key_file is not the key of registry.certificate_file"
        );
        let chain = chain.iter().map(|certificate| certificate.to_pem()).collect::<Result<Vec<_>, _>>()?;
        client = client.identity(Identity::from_pkcs8_pem(&chain.concat(), &key.private_key_to_pem_pkcs8()?)?);
    }
    Ok(client.build()?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc::{Receiver, channel};

    use super::*;
    use crate::runtime::Secret;

    /// A server that wants the token `right`, and the token of each request to it. A path such as `/503` is obeyed.
    fn serve() -> Result<(Url, Receiver<String>)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?).parse()?;
        let (sender, tokens) = channel();
        std::thread::spawn(move || -> Result<()> {
            loop {
                let (mut socket, _) = listener.accept()?;
                let head = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = Vec::from_iter(head);
                let asked: Option<u16> = head[0].split([' ', '/']).find_map(|word| word.parse().ok());
                let token =
                    String::from_iter(head.iter().filter_map(|line| Some(line.split_once("Bearer ")?.1.to_owned())));
                let status = asked.unwrap_or(if token == "right" { 200 } else { 401 });
                sender.send(token)?;
                write!(socket, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 0\r\n\r\n")?;
            }
        });
        Ok((url, tokens))
    }

    #[test]
    fn all_clients_together_try_a_wrong_token_once_and_a_new_one_at_once() -> Result<()> {
        let ((url, tokens), file) = (serve()?, tempfile::NamedTempFile::new()?);
        std::fs::write(&file, "wrong")?;
        let options = RegistryOptions { token: Secret::in_file(file.path())?, ..RegistryOptions::default() };
        let clients = [RegistryClient::new(&options)?, RegistryClient::new(&options.clone())?];
        let get = |client: &RegistryClient| client.send(client.request(Method::GET, url.clone()));
        std::thread::scope(|scope| {
            for client in clients.iter().cycle().take(8) {
                scope.spawn(|| assert!(get(client).unwrap_err().to_string().ends_with("check registry.token")));
            }
        });
        std::fs::write(&file, "right")?;
        for client in &clients {
            get(client)?;
        }
        assert_eq!(Vec::from_iter(tokens.try_iter()), ["wrong", "right", "right"]);
        Ok(())
    }

    #[test]
    fn a_403_holds_back_only_credentials_that_were_never_accepted() -> Result<()> {
        for (first, is_accepted) in [(200, true), (404, true), (429, false), (503, false)] {
            let (url, tokens) = serve()?;
            let client = RegistryClient::new(&toml::from_str("token = 'right'")?)?;
            let get = |status: u16| client.send(client.request(Method::GET, url.join(&status.to_string())?));
            assert_eq!(get(first)?.status(), first);
            assert_eq!(get(403)?.status(), 403);
            assert_eq!(get(200).is_ok(), is_accepted, "{first}");
            assert_eq!(tokens.try_iter().count(), 2 + usize::from(is_accepted));
        }
        Ok(())
    }

    #[test]
    fn settings_that_do_not_fit_together_are_refused() {
        for (table, advice) in [
            ("username = 'ann'\ntoken = 'x'", "not both"),
            ("scope = 'schemas'", "needs registry.token_url"),
            ("token_url = 'https://issuer.example'\nusername = 'ann'", "its secret"),
            ("token_url = 'issuer.example'", "https://"),
            ("key_file = 'ours.key'", "together"),
        ] {
            let refusal = validate_login(&toml::from_str(table).unwrap()).unwrap_err().to_string();
            assert!(refusal.contains(advice), "{refusal}");
        }
    }
}
